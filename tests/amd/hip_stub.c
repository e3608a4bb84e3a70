/* A HIP that has none of its functions. */
const int hip_stub = 0;
