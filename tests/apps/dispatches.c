// Dispatches bindings.comp in every way that there is, and prints a sum of what it left.
//
//   dispatches MODULE [COUNT [WAY]]    COUNT more follow, all alike
//
// With `crash`, those store through a null pointer. With `overlap`, they are submitted twice in one
// call, and once more without waiting. With `vanish`, the process is killed as soon as they are done.
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define CHECK(call) assert((call) == VK_SUCCESS)
#define INFO(Name, TYPE, ...) &(Vk##Name){.sType = VK_STRUCTURE_TYPE_##TYPE, __VA_ARGS__}
#define SIZE 4096

static VkPhysicalDevice physical;
static VkDevice device;
static VkPipeline pipeline;
static VkPipelineLayout layout;
static VkDescriptorSet set;
static VkDeviceAddress totals_address;

static VkBuffer new_buffer(VkBufferUsageFlags usage, VkMemoryPropertyFlags wanted, uint32_t **mapped)
{
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties offered;
    CHECK(vkCreateBuffer(device, INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = SIZE, .usage = usage), NULL, &buffer));
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(physical, &offered);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (offered.memoryTypes[type].propertyFlags & wanted) != wanted)
        type++;
    CHECK(vkAllocateMemory(device,
        INFO(MemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = type,
            .pNext = INFO(MemoryAllocateFlagsInfo, MEMORY_ALLOCATE_FLAGS_INFO, .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)),
        NULL, &memory));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    if (mapped) {
        CHECK(vkMapMemory(device, memory, 0, SIZE, 0, (void **)mapped));
        memset(*mapped, 0, SIZE);
    }
    return buffer;
}

static void barrier(VkCommandBuffer commands)
{
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 1,
        INFO(MemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
            .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT),
        0, NULL, 0, NULL);
}

static void prepare(VkCommandBuffer commands, uint32_t offset, uint32_t salt)
{
    struct { VkDeviceAddress totals; uint32_t salt; } push = {totals_address + 64, salt};
    barrier(commands);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 1, &offset);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, 12, &push);
}

int main(int argc, char **argv)
{
    static uint32_t code[1 << 16];
    size_t code_size = fread(code, 1, sizeof code, fopen(argv[1], "rb"));
    const char *way = argc > 3 ? argv[3] : "";
    int overlaps = !strcmp(way, "overlap");
    VkInstance instance;
    CHECK(vkCreateInstance(INFO(InstanceCreateInfo, INSTANCE_CREATE_INFO,
        .pApplicationInfo = INFO(ApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2)), NULL, &instance));
    vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical);
    CHECK(vkCreateDevice(physical, INFO(DeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
        .pNext = INFO(PhysicalDeviceVulkan12Features, PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .bufferDeviceAddress = VK_TRUE),
        .pQueueCreateInfos = INFO(DeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &(float){1})),
        NULL, &device));

    uint32_t *totals, *grid;
    VkMemoryPropertyFlags host = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkBuffer data = new_buffer(VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, NULL);
    VkBuffer addressed = new_buffer(VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, host, &totals);
    VkBuffer indirect = new_buffer(VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT, host, &grid);
    grid[0] = 3, grid[1] = grid[2] = 1;
    totals_address = vkGetBufferDeviceAddress(device, INFO(BufferDeviceAddressInfo, BUFFER_DEVICE_ADDRESS_INFO, .buffer = addressed));
    VkBufferView texels;
    CHECK(vkCreateBufferView(device, INFO(BufferViewCreateInfo, BUFFER_VIEW_CREATE_INFO, .buffer = data, .format = VK_FORMAT_R32_UINT,
        .offset = 2048, .range = 256), NULL, &texels));

    VkDescriptorType types[] = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC, VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER};
    VkDescriptorSetLayoutBinding bindings[3];
    VkDescriptorPoolSize sizes[3];
    for (uint32_t i = 0; i < 3; i++) {
        bindings[i] = (VkDescriptorSetLayoutBinding){i, types[i], 1, VK_SHADER_STAGE_COMPUTE_BIT};
        sizes[i] = (VkDescriptorPoolSize){types[i], 1};
    }
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool sets;
    VkShaderModule module;
    CHECK(vkCreateDescriptorSetLayout(device, INFO(DescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 3, .pBindings = bindings), NULL, &set_layout));
    CHECK(vkCreateDescriptorPool(device, INFO(DescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 3, .pPoolSizes = sizes), NULL, &sets));
    CHECK(vkAllocateDescriptorSets(device, INFO(DescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = sets, .descriptorSetCount = 1, .pSetLayouts = &set_layout), &set));
    // The source spans every place that the target is moved to.
    for (uint32_t i = 0; i < 3; i++)
        vkUpdateDescriptorSets(device, 1, INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .dstBinding = i, .descriptorCount = 1,
            .descriptorType = types[i], .pBufferInfo = &(VkDescriptorBufferInfo){data, 0, i ? 256 : 2048}, .pTexelBufferView = &texels), 0, NULL);
    CHECK(vkCreatePipelineLayout(device, INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set_layout,
        .pushConstantRangeCount = 1, .pPushConstantRanges = &(VkPushConstantRange){VK_SHADER_STAGE_COMPUTE_BIT, 0, 12}), NULL, &layout));
    CHECK(vkCreateShaderModule(device, INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = code_size, .pCode = code), NULL, &module));
    CHECK(vkCreateComputePipelines(device, NULL, 1, INFO(ComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO, .layout = layout,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = *INFO(PipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main")),
        NULL, &pipeline));

    VkCommandPool pool;
    VkCommandBuffer commands[3];
    CHECK(vkCreateCommandPool(device, INFO(CommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO), NULL, &pool));
    for (int i = 0; i < 3; i++) {
        CHECK(vkAllocateCommandBuffers(device, INFO(CommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1,
            .level = i == 2 ? VK_COMMAND_BUFFER_LEVEL_SECONDARY : VK_COMMAND_BUFFER_LEVEL_PRIMARY), &commands[i]));
        CHECK(vkBeginCommandBuffer(commands[i], INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO,
            .flags = overlaps && i == 1 ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : 0,
            .pInheritanceInfo = INFO(CommandBufferInheritanceInfo, COMMAND_BUFFER_INHERITANCE_INFO))));
    }
    VkCommandBuffer twice = commands[0], once = commands[1], secondary = commands[2];
    prepare(secondary, 0, 4);
    vkCmdDispatch(secondary, 4, 1, 1);
    CHECK(vkEndCommandBuffer(secondary));

    vkCmdFillBuffer(twice, data, 0, SIZE, 1000);
    prepare(twice, 256, 1);
    vkCmdDispatch(twice, 2, 1, 1);
    // In this order, since lavapipe 25 would carry the base over into the indirect dispatch.
    prepare(twice, 512, 3);
    vkCmdDispatchIndirect(twice, indirect, 0);
    prepare(twice, 0, 2);
    vkCmdDispatchBase(twice, 2, 0, 0, 1, 1, 1);
    vkCmdExecuteCommands(twice, 1, &secondary);
    CHECK(vkEndCommandBuffer(twice));

    if (!strcmp(way, "crash"))
        totals_address = 0;
    prepare(once, 256, 5);
    for (long left = argc > 2 ? atol(argv[2]) : 0; left > 0; left--) {
        vkCmdDispatch(once, 1, 1, 1);
        barrier(once);
    }
    CHECK(vkEndCommandBuffer(once));

    VkQueue queue;
    vkGetDeviceQueue(device, 0, 0, &queue);
    for (int i = 0; i < 3; i++) {
        if (overlaps && i == 2)
            CHECK(vkQueueSubmit(queue, 1, INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 2, .pCommandBuffers = (VkCommandBuffer[]){once, once}), NULL));
        CHECK(vkQueueSubmit(queue, 1, INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = i < 2 ? &twice : &once), NULL));
        CHECK(vkQueueWaitIdle(queue));
    }
    if (!strcmp(way, "vanish"))
        raise(SIGKILL);
    uint32_t sum = 0;
    for (int i = 0; i < SIZE / 4; i++)
        sum = sum * 31 + totals[i];
    printf("%u\n", sum);
}
