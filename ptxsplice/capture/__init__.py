"""Watching an unchanged program's launches: to list them, store them, or replace their kernels."""
