// The Vulkan set-up that the compute test applications share.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define CHECK(call) assert((call) == VK_SUCCESS)
#define INFO(Name, TYPE, ...) &(Vk##Name){.sType = VK_STRUCTURE_TYPE_##TYPE, __VA_ARGS__}
#define BUFFER_SIZE 256

static VkInstance instance;
static VkPhysicalDevice physical;
static VkDevice device;

// Creates one queue in each of the first `family_count` families.
static void create_device(uint32_t family_count, const void *features)
{
    CHECK(vkCreateInstance(INFO(InstanceCreateInfo, INSTANCE_CREATE_INFO,
        .pApplicationInfo = INFO(ApplicationInfo, APPLICATION_INFO, .pApplicationName = "Sample Game", .applicationVersion = 7,
            .pEngineName = "Sample Engine", .engineVersion = 9, .apiVersion = VK_API_VERSION_1_3)), NULL, &instance));
    vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical);
    uint32_t available_count;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &available_count, NULL);
    assert(family_count <= available_count);
    VkDeviceQueueCreateInfo queues[2];
    float priority = 1;
    for (uint32_t family = 0; family < family_count; family++)
        queues[family] = *INFO(DeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family, .queueCount = 1, .pQueuePriorities = &priority);
    CHECK(vkCreateDevice(physical, INFO(DeviceCreateInfo, DEVICE_CREATE_INFO, .pNext = features, .queueCreateInfoCount = family_count,
        .pQueueCreateInfos = queues), NULL, &device));
}

static VkDeviceMemory allocate_memory(VkMemoryRequirements requirements, VkMemoryPropertyFlags flags)
{
    VkPhysicalDeviceMemoryProperties properties;
    vkGetPhysicalDeviceMemoryProperties(physical, &properties);
    uint32_t type = 0;
    while (!(requirements.memoryTypeBits >> type & 1) || (properties.memoryTypes[type].propertyFlags & flags) != flags)
        type++;
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(device, INFO(MemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = requirements.size, .memoryTypeIndex = type), NULL, &memory));
    return memory;
}

struct buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    uint32_t *words;
};

static struct buffer create_buffer(VkDeviceSize size)
{
    struct buffer buffer;
    VkMemoryRequirements requirements;
    CHECK(vkCreateBuffer(device, INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = size, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), NULL, &buffer.handle));
    vkGetBufferMemoryRequirements(device, buffer.handle, &requirements);
    buffer.memory = allocate_memory(requirements, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    CHECK(vkBindBufferMemory(device, buffer.handle, buffer.memory, 0));
    CHECK(vkMapMemory(device, buffer.memory, 0, size, 0, (void **)&buffer.words));
    memset(buffer.words, 0, size);
    return buffer;
}

struct pipeline {
    VkPipeline handle;
    VkPipelineLayout layout;
    VkDescriptorSet set;
};

static struct pipeline create_pipeline(const char *module_path, const VkDescriptorSetLayoutCreateInfo *set_info)
{
    static uint32_t code[1 << 18];
    size_t code_size = fread(code, 1, sizeof code, fopen(module_path, "rb"));
    struct pipeline pipeline;
    VkShaderModule module;
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool pool;
    VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 2}, {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, 2}};
    CHECK(vkCreateDescriptorSetLayout(device, set_info, NULL, &set_layout));
    CHECK(vkCreateDescriptorPool(device, INFO(DescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 2, .pPoolSizes = sizes,
        .flags = set_info->flags ? VK_DESCRIPTOR_POOL_CREATE_UPDATE_AFTER_BIND_BIT : 0), NULL, &pool));
    CHECK(vkAllocateDescriptorSets(device, INFO(DescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = pool, .descriptorSetCount = 1,
        .pSetLayouts = &set_layout), &pipeline.set));
    CHECK(vkCreatePipelineLayout(device, INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set_layout), NULL, &pipeline.layout));
    CHECK(vkCreateShaderModule(device, INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = code_size, .pCode = code), NULL, &module));
    CHECK(vkCreateComputePipelines(device, NULL, 1, INFO(ComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO, .layout = pipeline.layout,
        .stage = *INFO(PipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main")),
        NULL, &pipeline.handle));
    return pipeline;
}

static void write_buffer_descriptor(VkDescriptorSet set, uint32_t element, VkBuffer buffer)
{
    vkUpdateDescriptorSets(device, 1, INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .dstArrayElement = element, .descriptorCount = 1,
        .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, .pBufferInfo = &(VkDescriptorBufferInfo){buffer, 0, VK_WHOLE_SIZE}), 0, NULL);
}

static VkCommandBuffer begin_commands(uint32_t family)
{
    VkCommandPool pool;
    VkCommandBuffer commands;
    CHECK(vkCreateCommandPool(device, INFO(CommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family), NULL, &pool));
    CHECK(vkAllocateCommandBuffers(device, INFO(CommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1), &commands));
    CHECK(vkBeginCommandBuffer(commands, INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO)));
    return commands;
}

static void end_with_dispatch(VkCommandBuffer commands, struct pipeline pipeline)
{
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &pipeline.set, 0, NULL);
    vkCmdDispatch(commands, 1, 1, 1);
    CHECK(vkEndCommandBuffer(commands));
}

static VkQueue submit_commands(VkCommandBuffer commands, uint32_t family, VkFence fence)
{
    VkQueue queue;
    vkGetDeviceQueue(device, family, 0, &queue);
    CHECK(vkQueueSubmit(queue, 1, INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands), fence));
    return queue;
}
