#include <two.h>
#include "middle.h"
__device__ void middle::body(const In& in, Out& out) {
    out.out0 = (in.in1 ? in.in0 : in.known0()) + (in.known2() ? in.known1() : 0);
    out.out1 = in.in2 + 1;
    out.out2 = TWO * in.in3;
    out.out3 = -in.in4;
    out.out4 = in.in0 == 3;
}
