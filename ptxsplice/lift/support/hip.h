#error "this version of the header has no HIP side"
