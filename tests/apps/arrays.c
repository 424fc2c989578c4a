// Dispatches arrays.comp, which uses element 0 of a buffer array and of an image array. Each
// scenario is valid usage, and makes some resource unsafe to copy.
//
//   arrays MODULE SCENARIO
//
//   plain           every element is valid
//   unused-image    partially bound: image 1 has no layout, and its memory is freed before the submit
//   replaced-image  update after bind: image 1 has no layout, and is replaced before the submit
//   freed-buffer    partially bound: the memory of buffer 1 is freed
//   reused-handle   partially bound: buffer 1 is destroyed, and a larger one may get its handle
//   depth           the images are depth images, and the queue is of family 1, without graphics
//   concurrent      the queues of families 0 and 1 then read the images at the same time
#include "compute.h"

#define IS(name) !strcmp(scenario, name)

static const char *scenario;

struct image {
    VkImage handle;
    VkDeviceMemory memory;
    VkImageView view;
    VkImageSubresourceRange range;
};

static struct image create_image(void)
{
    VkFormat format = IS("depth") ? VK_FORMAT_D32_SFLOAT : VK_FORMAT_R32_SFLOAT;
    struct image image = {.range = {IS("depth") ? VK_IMAGE_ASPECT_DEPTH_BIT : VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    VkMemoryRequirements requirements;
    CHECK(vkCreateImage(device, INFO(ImageCreateInfo, IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D, .format = format, .extent = {512, 512, 1},
        .mipLevels = 1, .arrayLayers = 1, .samples = 1, .usage = VK_IMAGE_USAGE_SAMPLED_BIT,
        .sharingMode = IS("concurrent") ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
        .queueFamilyIndexCount = 2, .pQueueFamilyIndices = (uint32_t[]){0, 1}), NULL, &image.handle));
    vkGetImageMemoryRequirements(device, image.handle, &requirements);
    image.memory = allocate_memory(requirements, 0);
    CHECK(vkBindImageMemory(device, image.handle, image.memory, 0));
    CHECK(vkCreateImageView(device, INFO(ImageViewCreateInfo, IMAGE_VIEW_CREATE_INFO, .image = image.handle, .viewType = VK_IMAGE_VIEW_TYPE_2D,
        .format = format, .subresourceRange = image.range), NULL, &image.view));
    return image;
}

static void make_readable(VkCommandBuffer commands, struct image image)
{
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 0, NULL, 0, NULL, 1,
        INFO(ImageMemoryBarrier, IMAGE_MEMORY_BARRIER, .dstAccessMask = VK_ACCESS_SHADER_READ_BIT, .newLayout = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL,
            .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED, .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED, .image = image.handle, .subresourceRange = image.range));
}

static void write_image_descriptor(VkDescriptorSet set, uint32_t element, struct image image)
{
    VkSampler sampler;
    CHECK(vkCreateSampler(device, INFO(SamplerCreateInfo, SAMPLER_CREATE_INFO), NULL, &sampler));
    vkUpdateDescriptorSets(device, 1, INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .dstBinding = 1, .dstArrayElement = element,
        .descriptorCount = 1, .descriptorType = VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
        .pImageInfo = &(VkDescriptorImageInfo){sampler, image.view, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL}), 0, NULL);
}

int main(int argc, char **argv)
{
    scenario = argv[2];
    uint32_t family = IS("depth");
    create_device(IS("depth") || IS("concurrent") ? 2 : 1, INFO(PhysicalDeviceVulkan12Features, PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .descriptorBindingPartiallyBound = VK_TRUE, .descriptorBindingSampledImageUpdateAfterBind = VK_TRUE));
    VkDescriptorSetLayoutBinding bindings[] = {
        {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 2, VK_SHADER_STAGE_COMPUTE_BIT},
        {1, VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, 2, VK_SHADER_STAGE_COMPUTE_BIT},
    };
    VkDescriptorBindingFlags flags[] = {
        IS("freed-buffer") || IS("reused-handle") ? VK_DESCRIPTOR_BINDING_PARTIALLY_BOUND_BIT : 0,
        IS("unused-image") ? VK_DESCRIPTOR_BINDING_PARTIALLY_BOUND_BIT : IS("replaced-image") ? VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT : 0,
    };
    VkDescriptorSetLayoutCreateInfo *set_info = INFO(DescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .pNext = INFO(DescriptorSetLayoutBindingFlagsCreateInfo, DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO, .bindingCount = 2, .pBindingFlags = flags),
        .flags = IS("replaced-image") ? VK_DESCRIPTOR_SET_LAYOUT_CREATE_UPDATE_AFTER_BIND_POOL_BIT : 0, .bindingCount = 2, .pBindings = bindings);
    struct pipeline pipeline = create_pipeline(argv[1], set_info);

    struct buffer buffers[] = {create_buffer(BUFFER_SIZE), create_buffer(1 << 20)};
    struct image images[] = {create_image(), create_image()};
    for (uint32_t element = 0; element < 2; element++) {
        write_buffer_descriptor(pipeline.set, element, buffers[element].handle);
        write_image_descriptor(pipeline.set, element, images[element]);
    }
    if (IS("freed-buffer"))
        vkFreeMemory(device, buffers[1].memory, NULL);
    if (IS("reused-handle")) {
        vkDestroyBuffer(device, buffers[1].handle, NULL);
        create_buffer(2 << 20);
    }

    VkCommandBuffer commands = begin_commands(family);
    make_readable(commands, images[0]);
    if (!IS("unused-image") && !IS("replaced-image"))
        make_readable(commands, images[1]);
    end_with_dispatch(commands, pipeline);
    if (IS("replaced-image"))
        write_image_descriptor(pipeline.set, 1, images[0]);
    if (IS("unused-image") || IS("replaced-image"))
        vkFreeMemory(device, images[1].memory, NULL);
    CHECK(vkQueueWaitIdle(submit_commands(commands, family, VK_NULL_HANDLE)));

    for (family = 0; IS("concurrent") && family < 2; family++) {
        pipeline = create_pipeline(argv[1], set_info);
        for (uint32_t element = 0; element < 2; element++) {
            write_buffer_descriptor(pipeline.set, element, create_buffer(BUFFER_SIZE).handle);
            write_image_descriptor(pipeline.set, element, images[element]);
        }
        commands = begin_commands(family);
        end_with_dispatch(commands, pipeline);
        submit_commands(commands, family, VK_NULL_HANDLE);
    }
    CHECK(vkDeviceWaitIdle(device));
    printf("finished\n");
}
