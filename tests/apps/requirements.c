// Queries the memory requirements of a buffer and of an image, and then creates each.
#include "compute.h"

int main(void)
{
    create_device(1, NULL);
    VkBufferCreateInfo *buffer_info = INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = BUFFER_SIZE, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
    VkImageCreateInfo *image_info = INFO(ImageCreateInfo, IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D, .format = VK_FORMAT_R32_SFLOAT,
        .extent = {8, 8, 1}, .mipLevels = 1, .arrayLayers = 1, .samples = 1, .usage = VK_IMAGE_USAGE_SAMPLED_BIT);
    VkBuffer buffer;
    VkImage image;
    VkMemoryRequirements2 *requirements = INFO(MemoryRequirements2, MEMORY_REQUIREMENTS_2);
    vkGetDeviceBufferMemoryRequirements(device, INFO(DeviceBufferMemoryRequirements, DEVICE_BUFFER_MEMORY_REQUIREMENTS, .pCreateInfo = buffer_info), requirements);
    CHECK(vkCreateBuffer(device, buffer_info, NULL, &buffer));
    vkGetDeviceImageMemoryRequirements(device, INFO(DeviceImageMemoryRequirements, DEVICE_IMAGE_MEMORY_REQUIREMENTS, .pCreateInfo = image_info), requirements);
    CHECK(vkCreateImage(device, image_info, NULL, &image));
}
