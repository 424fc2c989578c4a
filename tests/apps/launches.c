// Launches kernels with every kind of argument, and prints a sum of what they left.
//
//   launches [crash]
#define CL_TARGET_OPENCL_VERSION 200
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <assert.h>
#include <stdio.h>

#define CHECK(call) assert((call) == CL_SUCCESS)
#define SET(kernel, position, value) CHECK(clSetKernelArg(kernel, position, sizeof(value), &(value)))

static const char *source =
    "kernel void blend(global int *whole, global int *part, local int *shared, int2 step,\n"
    "                  read_only image2d_t image, sampler_t sampler) {\n"
    "    int id = get_global_id(0);\n"
    "    shared[get_local_id(0)] = whole[id] * step.x + step.y;\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    part[id] = shared[3 - get_local_id(0)] + read_imageui(image, sampler, (int2)(id, 1)).y;\n"
    "}\n"
    "kernel void follow(global ulong *links) { ((global int *)links[0])[get_global_id(0)] += 7; }\n"
    "kernel void stray(global int *out, ulong far) { out[far] = 1; }\n";

int main(int argc, char **argv)
{
    cl_platform_id platform;
    cl_device_id device;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    queue = queue ? queue : clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));

    int numbers[1024];
    for (int i = 0; i < 1024; i++)
        numbers[i] = i * 2654435761u >> 8;
    cl_mem whole = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof numbers, NULL, NULL);
    cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){2048, 1024}, NULL);
    cl_mem image = clCreateImage(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS,
        &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT8},
        &(cl_image_desc){.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 2}, numbers, NULL);
    cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, NULL);
    cl_int2 step = {{3, -5}};
    cl_kernel blend = clCreateKernel(program, "blend", NULL);
    SET(blend, 0, whole), SET(blend, 1, part), SET(blend, 3, step), SET(blend, 4, image), SET(blend, 5, sampler);
    CHECK(clSetKernelArg(blend, 2, 16, NULL));
    cl_event written;
    CHECK(clEnqueueWriteBuffer(queue, whole, CL_FALSE, 0, sizeof numbers, numbers, 0, NULL, &written));
    CHECK(clEnqueueNDRangeKernel(queue, blend, 1, &(size_t){4}, &(size_t){12}, &(size_t){4}, 1, &written, NULL));

    int *linked = clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0);
    cl_ulong *links = clSVMAlloc(context, CL_MEM_READ_WRITE, 8, 0), link = (cl_ulong)(linked + 2);
    CHECK(clFinish(queue));
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, linked, numbers, 64, 0, NULL, NULL));
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, links, &link, 8, 0, NULL, NULL));
    cl_kernel follow = clCreateKernel(program, "follow", NULL);
    CHECK(clSetKernelArgSVMPointer(follow, 0, links));
    CHECK(clSetKernelExecInfo(follow, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof linked, &linked));
    CHECK(clEnqueueNDRangeKernel(queue, follow, 1, NULL, &(size_t){8}, NULL, 0, NULL, NULL));

    if (argc > 1) {
        cl_ulong far = 1ull << 55;
        cl_kernel stray = clCreateKernel(program, "stray", NULL);
        SET(stray, 0, whole), SET(stray, 1, far);
        CHECK(clEnqueueTask(queue, stray, 0, NULL, NULL));
    }
    CHECK(clFinish(queue));
    CHECK(clEnqueueReadBuffer(queue, whole, CL_TRUE, 0, sizeof numbers, numbers, 0, NULL, NULL));
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, numbers, linked, 64, 0, NULL, NULL));
    unsigned sum = 0;
    for (int i = 0; i < 1024; i++)
        sum = sum * 31 + numbers[i];
    printf("%u\n", sum);
}
