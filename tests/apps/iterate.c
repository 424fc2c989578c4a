// Dispatches a shader COUNT times on one buffer of zeros, and prints its first words.
//
//   iterate MODULE COUNT [MODE]
//
//   poll          spins on a fence instead of waiting in the driver
//   busy          then computes for over three seconds without sleeping
//   empty-buffer  creates a buffer of size 0, which is invalid usage
//   graceful      handles SIGINT and SIGTERM by setting a flag, as an event loop does
#include <signal.h>
#include <time.h>
#include "compute.h"

static volatile sig_atomic_t should_exit;

static void request_exit(int number)
{
    should_exit = number;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 3 ? argv[3] : "";
    if (!strcmp(mode, "graceful")) {
        signal(SIGINT, request_exit);
        signal(SIGTERM, request_exit);
    }
    create_device(1, NULL);
    struct buffer buffer = create_buffer(strcmp(mode, "empty-buffer") ? BUFFER_SIZE : 0);
    struct pipeline pipeline = create_pipeline(argv[1], INFO(DescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1,
        .pBindings = &(VkDescriptorSetLayoutBinding){0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT}));
    write_buffer_descriptor(pipeline.set, 0, buffer.handle);
    VkCommandBuffer commands = begin_commands(0);
    end_with_dispatch(commands, pipeline);

    VkFence fence;
    CHECK(vkCreateFence(device, INFO(FenceCreateInfo, FENCE_CREATE_INFO), NULL, &fence));
    for (int index = 0; index < atoi(argv[2]) && !should_exit; index++) {
        submit_commands(commands, 0, fence);
        while (!strcmp(mode, "poll") && vkGetFenceStatus(device, fence) == VK_NOT_READY)
            ;
        CHECK(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
        CHECK(vkResetFences(device, 1, &fence));
    }
    for (time_t start = time(NULL); !strcmp(mode, "busy") && time(NULL) < start + 4;)
        ;
    printf("%u %u\n", buffer.words[0], buffer.words[1]);
}
