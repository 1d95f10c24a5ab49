// The stages of decoding, in order, compiled as one module.
#include "tables.cuh"
#include "unstuff.cuh"
#include "locate.cuh"
#include "dc.cuh"
#include "blocks.cuh"
#include "colour.cuh"
