// A Vulkan driver that forwards to REAL_DRIVER, and prints the usage in each create info that it gets.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkGetDeviceProcAddr real_get_device_proc_addr;

#define REAL(name) ((PFN_##name)real_get_device_proc_addr(device, #name))

static VkResult create_buffer(VkDevice device, const VkBufferCreateInfo *info, const VkAllocationCallbacks *allocator, VkBuffer *buffer)
{
    printf("create buffer %#x\n", info->usage);
    return REAL(vkCreateBuffer)(device, info, allocator, buffer);
}

static VkResult create_image(VkDevice device, const VkImageCreateInfo *info, const VkAllocationCallbacks *allocator, VkImage *image)
{
    printf("create image %#x\n", info->usage);
    return REAL(vkCreateImage)(device, info, allocator, image);
}

static void query_buffer(VkDevice device, const VkDeviceBufferMemoryRequirements *query, VkMemoryRequirements2 *requirements)
{
    printf("query buffer %#x\n", query->pCreateInfo->usage);
    REAL(vkGetDeviceBufferMemoryRequirements)(device, query, requirements);
}

static void query_image(VkDevice device, const VkDeviceImageMemoryRequirements *query, VkMemoryRequirements2 *requirements)
{
    printf("query image %#x\n", query->pCreateInfo->usage);
    REAL(vkGetDeviceImageMemoryRequirements)(device, query, requirements);
}

static PFN_vkVoidFunction get_device_proc_addr(VkDevice device, const char *name)
{
    return !strcmp(name, "vkCreateBuffer") ? (PFN_vkVoidFunction)create_buffer
         : !strcmp(name, "vkCreateImage") ? (PFN_vkVoidFunction)create_image
         : !strcmp(name, "vkGetDeviceBufferMemoryRequirements") ? (PFN_vkVoidFunction)query_buffer
         : !strcmp(name, "vkGetDeviceImageMemoryRequirements") ? (PFN_vkVoidFunction)query_image
         : !strcmp(name, "vkGetDeviceProcAddr") ? (PFN_vkVoidFunction)get_device_proc_addr
         : real_get_device_proc_addr(device, name);
}

static void *find_real_symbol(const char *name)
{
    return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW), name);
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version)
{
    *version = *version < 5 ? *version : 5;
    return ((VkResult (*)(uint32_t *))find_real_symbol(__func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name)
{
    PFN_vkVoidFunction function = ((PFN_vkGetInstanceProcAddr)find_real_symbol(__func__))(instance, name);
    if (!function || strcmp(name, "vkGetDeviceProcAddr"))
        return function;
    real_get_device_proc_addr = (PFN_vkGetDeviceProcAddr)function;
    return (PFN_vkVoidFunction)get_device_proc_addr;
}
