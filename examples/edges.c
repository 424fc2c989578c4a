/* Builds an edge-detection kernel. It is valid OpenCL C, and Mesa 25.0.7 fails an assertion on it.
 *
 *   cc edges.c -lOpenCL -o edges && nirscope run --driver 25.0.7 -- ./edges
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

static const char *source =
   "kernel void edges(read_only image2d_t in, write_only image2d_t out) {\n"
   "   int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
   "   float4 here = read_imagef(in, at);\n"
   "   float4 across = read_imagef(in, at + (int2)(1, 0)) - here;\n"
   "   float4 down = read_imagef(in, at + (int2)(0, 1)) - here;\n"
   "   write_imagef(out, at, hypot(across, down));\n"
   "}\n";

int main(void)
{
   cl_platform_id platform;
   cl_device_id device;
   if (clGetPlatformIDs(1, &platform, NULL) != CL_SUCCESS ||
       clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) != CL_SUCCESS) {
      fprintf(stderr, "there is no OpenCL device\n");
      return 1;
   }
   cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
   cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
   cl_int result = clBuildProgram(program, 1, &device, "", NULL, NULL);
   printf("clBuildProgram returned %d\n", result);
   return result != CL_SUCCESS;
}
