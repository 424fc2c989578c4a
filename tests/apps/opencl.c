/* Builds each file that it is given, and launches its kernel `k` on one buffer if LAUNCH is set. */
#define CL_TARGET_OPENCL_VERSION 210
#include <CL/cl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The calling thread is one of them. */
static int count_busy_threads(void)
{
   glob_t paths;
   int count = 0;
   glob("/proc/self/task/*/stat", 0, NULL, &paths);
   for (size_t i = 0; i < paths.gl_pathc; i++) {
      char state = 0;
      FILE *file = fopen(paths.gl_pathv[i], "r");
      if (file) {
         count += fscanf(file, "%*[^)]) %c", &state) == 1 && (state == 'R' || state == 'D');
         fclose(file);
      }
   }
   globfree(&paths);
   return count;
}

int main(int argc, char **argv)
{
   cl_platform_id platform;
   cl_device_id device;
   if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
      return 3;
   cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);

   for (int i = 1; i < argc; i++) {
      static char code[1 << 20];
      const char *text = code;
      size_t size = fread(code, 1, sizeof code, fopen(argv[i], "rb"));
      cl_program program = strstr(argv[i], ".spv") ? clCreateProgramWithIL(context, code, size, NULL)
                                                   : clCreateProgramWithSource(context, 1, &text, &size, NULL);
      if (clBuildProgram(program, 0, NULL, getenv("OPTIONS"), NULL, NULL))
         return 4;
      if (getenv("LAUNCH")) {
         cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
         cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4096, NULL, NULL);
         cl_kernel kernel = clCreateKernel(program, "k", NULL);
         size_t items = 4;
         clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
         clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL);
         clFinish(queue);
      }
   }
   /* Mesa writes its cache from another thread, and does not wait for it at exit. */
   while (getenv("LINGER") && count_busy_threads() > 1)
      usleep(10000);
   puts("built");
   return 0;
}
