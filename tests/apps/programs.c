/* Builds OpenCL programs in each way that there is, and launches each: programs save|load IL.
 * `save` leaves a binary in program.bin, and `load` builds only that. It includes files from ./headers. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) do { if ((call) != CL_SUCCESS) { fprintf(stderr, "failed: %s\n", #call); exit(3); } } while (0)

static cl_device_id device;
static cl_context context;
static unsigned char bytes[1 << 22];

static cl_program source(const char *text) {
    return clCreateProgramWithSource(context, 1, &text, NULL, NULL);
}

static size_t load(const char *path) {
    FILE *file = fopen(path, "rb");
    return file ? fread(bytes, 1, sizeof bytes, file) : 0;
}

static void launch(cl_program program) {
    int value = 5;
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof value, &value, NULL);
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){ 1 }, NULL, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL));
    printf("%d\n", value);
}

int main(int count, char **arguments) {
    cl_platform_id platform;
    if (count != 3) return 3;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    size_t size;
    if (!strcmp(arguments[1], "load")) {
        size = load("program.bin");
        cl_program loaded = clCreateProgramWithBinary(context, 1, &device, &size, &(const unsigned char *){ bytes }, NULL, NULL);
        CHECK(clBuildProgram(loaded, 0, NULL, NULL, NULL, NULL));
        launch(loaded);
        return 0;
    }

    cl_program built = source("#include <inner/first.h>\nkernel void k(global int *out) { *out += FIRST + SECOND; }");
    CHECK(clBuildProgram(built, 0, NULL, "-I headers", NULL, NULL));
    launch(built);
    CHECK(clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    CHECK(clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof(void *), &(unsigned char *){ bytes }, NULL));
    FILE *saved = fopen("program.bin", "wb");
    fwrite(bytes, 1, size, saved);
    fclose(saved);

    cl_program header = source("int twice(int x);");
    cl_program helper = source("int twice(int x) { return FACTOR * (uint)x; }");
    cl_program caller = source("#include \"twice.h\"\nkernel void k(global int *out) { *out = twice(*out); }");
    CHECK(clCompileProgram(helper, 0, NULL, "-DFACTOR=2", 0, NULL, NULL, NULL, NULL));
    CHECK(clCompileProgram(caller, 0, NULL, NULL, 1, &header, &(const char *){ "twice.h" }, NULL, NULL));
    clLinkProgram(context, 0, NULL, "-create-library", 1, &helper, NULL, NULL, NULL);
    launch(clLinkProgram(context, 0, NULL, NULL, 2, (cl_program[]){ caller, helper }, NULL, NULL, NULL));

    size = load(arguments[2]);
    cl_program specialized = clCreateProgramWithIL(context, bytes, size, NULL);
    CHECK(clSetProgramSpecializationConstant(specialized, 7, sizeof(int), &(int){ 77 }));
    CHECK(clBuildProgram(specialized, 0, NULL, NULL, NULL, NULL));
    launch(specialized);
}
