/* Makes pipelines in each of Vulkan's ways, and draws with none: graphics VERT FRAG MESH RGEN RMISS.
 * It prints how many compiles it asked for. */
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define CHECK(call) do { if ((call) != VK_SUCCESS) { fprintf(stderr, "failed: %s\n", #call); exit(3); } } while (0)
#define GARBAGE ((void *)0xdead0000)

/* Debian 12's headers are older than VK_EXT_shader_object. */
typedef struct { VkStructureType sType; void *pNext; VkBool32 enabled; } Feature;
typedef struct {
    VkStructureType sType; const void *pNext; VkFlags flags; VkShaderStageFlagBits stage; VkFlags nextStage; int codeType;
    size_t codeSize; const void *pCode; const char *pName; uint32_t setLayoutCount; const VkDescriptorSetLayout *pSetLayouts;
    uint32_t rangeCount; const void *pRanges, *pSpecialization;
} ShaderInfo;
typedef VkResult CreateShaders(VkDevice, uint32_t, const ShaderInfo *, const void *, uint64_t *);

static VkDevice device;
static int compiles;

static VkShaderModuleCreateInfo load(const char *path) {
    FILE *file = fopen(path, "rb");
    uint32_t *code = malloc(1 << 20);
    if (!file) exit(3);
    return (VkShaderModuleCreateInfo){ TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = fread(code, 1, 1 << 20, file), .pCode = code };
}

static VkPipelineShaderStageCreateInfo stage(VkShaderStageFlagBits which, VkShaderModuleCreateInfo code) {
    VkPipelineShaderStageCreateInfo info = { TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), .stage = which, .pName = "main" };
    CHECK(vkCreateShaderModule(device, &code, NULL, &info.module));
    return info;
}

static VkPipeline create(VkGraphicsPipelineCreateInfo info) {
    VkPipeline pipeline;
    CHECK(vkCreateGraphicsPipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
    compiles++;
    return pipeline;
}

static void open_device(void) {
    VkApplicationInfo application = { TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_3 };
    VkInstance instance;
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){ TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application }, NULL, &instance));
    VkPhysicalDevice physical;
    vkEnumeratePhysicalDevices(instance, &(uint32_t){ 1 }, &physical);
    const char *extensions[] = { "VK_KHR_pipeline_library", "VK_EXT_graphics_pipeline_library", "VK_EXT_shader_object", "VK_EXT_mesh_shader",
        "VK_KHR_deferred_host_operations", "VK_KHR_acceleration_structure", "VK_KHR_ray_tracing_pipeline" };
    Feature objects = { 1000482000, NULL, 1 }, libraries = { 1000320000, &objects, 1 }, rendering = { 1000044003, &libraries, 1 };
    VkPhysicalDeviceMeshShaderFeaturesEXT mesh = { TYPE(PHYSICAL_DEVICE_MESH_SHADER_FEATURES_EXT), &rendering, .meshShader = 1 };
    VkPhysicalDeviceRayTracingPipelineFeaturesKHR rays = { TYPE(PHYSICAL_DEVICE_RAY_TRACING_PIPELINE_FEATURES_KHR), &mesh, .rayTracingPipeline = 1 };
    VkDeviceQueueCreateInfo queue = { TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1, .pQueuePriorities = &(float){ 1 } };
    VkDeviceCreateInfo info = { TYPE(DEVICE_CREATE_INFO), &rays, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
        .enabledExtensionCount = 7, .ppEnabledExtensionNames = extensions };
    CHECK(vkCreateDevice(physical, &info, NULL, &device));
}

static void trace_rays(VkPipelineLayout layout, char **paths) {
    PFN_vkCreateRayTracingPipelinesKHR make = (void *)vkGetDeviceProcAddr(device, "vkCreateRayTracingPipelinesKHR");
    VkPipelineShaderStageCreateInfo generation = stage(VK_SHADER_STAGE_RAYGEN_BIT_KHR, load(paths[0])), miss = stage(VK_SHADER_STAGE_MISS_BIT_KHR, load(paths[1]));
    VkRayTracingShaderGroupCreateInfoKHR group = { TYPE(RAY_TRACING_SHADER_GROUP_CREATE_INFO_KHR), .closestHitShader = ~0u, .anyHitShader = ~0u, .intersectionShader = ~0u };
    VkRayTracingPipelineInterfaceCreateInfoKHR interface = { TYPE(RAY_TRACING_PIPELINE_INTERFACE_CREATE_INFO_KHR), .maxPipelineRayPayloadSize = 16 };
    VkRayTracingPipelineCreateInfoKHR info = { TYPE(RAY_TRACING_PIPELINE_CREATE_INFO_KHR), .flags = VK_PIPELINE_CREATE_LIBRARY_BIT_KHR, .stageCount = 1,
        .pStages = &miss, .groupCount = 1, .pGroups = &group, .maxPipelineRayRecursionDepth = 1, .pLibraryInterface = &interface, .layout = layout };
    VkPipeline library, whole;
    CHECK(make(device, VK_NULL_HANDLE, VK_NULL_HANDLE, 1, &info, NULL, &library));
    VkPipelineLibraryCreateInfoKHR linked = { TYPE(PIPELINE_LIBRARY_CREATE_INFO_KHR), .libraryCount = 1, .pLibraries = &library };
    info.flags = 0, info.pStages = &generation, info.pLibraryInfo = &linked;
    CHECK(make(device, VK_NULL_HANDLE, VK_NULL_HANDLE, 1, &info, NULL, &whole));
    compiles += 2;
}

int main(int count, char **arguments) {
    if (count != 6) return 3;
    open_device();
    VkDescriptorSetLayoutBinding binding = { 0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_ALL };
    VkDescriptorSetLayout set;
    CHECK(vkCreateDescriptorSetLayout(device, &(VkDescriptorSetLayoutCreateInfo){ TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .bindingCount = 1, .pBindings = &binding }, NULL, &set));
    VkPipelineLayout layout;
    CHECK(vkCreatePipelineLayout(device, &(VkPipelineLayoutCreateInfo){ TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1, .pSetLayouts = &set }, NULL, &layout));
    VkFormat format = VK_FORMAT_R16G16B16A16_SFLOAT;
    VkAttachmentDescription attachment = { .format = format, .samples = 4, .finalLayout = VK_IMAGE_LAYOUT_GENERAL };
    VkSubpassDescription subpass = { .colorAttachmentCount = 1, .pColorAttachments = &(VkAttachmentReference){ 0, VK_IMAGE_LAYOUT_GENERAL } };
    VkRenderPass pass;
    CHECK(vkCreateRenderPass(device, &(VkRenderPassCreateInfo){ TYPE(RENDER_PASS_CREATE_INFO), .attachmentCount = 1, .pAttachments = &attachment, .subpassCount = 1, .pSubpasses = &subpass }, NULL, &pass));

    VkShaderModuleCreateInfo vertex = load(arguments[1]), fragment = load(arguments[2]);
    VkPipelineShaderStageCreateInfo stages[] = { stage(VK_SHADER_STAGE_VERTEX_BIT, vertex), stage(VK_SHADER_STAGE_FRAGMENT_BIT, fragment), stage(VK_SHADER_STAGE_MESH_BIT_EXT, load(arguments[3])) };
    VkPipelineVertexInputStateCreateInfo input = { TYPE(PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO), .vertexBindingDescriptionCount = 1, .pVertexBindingDescriptions = &(VkVertexInputBindingDescription){ 0, 16 },
        .vertexAttributeDescriptionCount = 1, .pVertexAttributeDescriptions = &(VkVertexInputAttributeDescription){ .format = VK_FORMAT_R32G32B32A32_SFLOAT } };
    VkPipelineInputAssemblyStateCreateInfo points = { TYPE(PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO) };
    VkPipelineViewportStateCreateInfo viewport = { TYPE(PIPELINE_VIEWPORT_STATE_CREATE_INFO), .viewportCount = 1, .pViewports = GARBAGE, .scissorCount = 1, .pScissors = &(VkRect2D){ { 1, 2 }, { 3, 4 } } };
    VkPipelineRasterizationStateCreateInfo raster = { TYPE(PIPELINE_RASTERIZATION_STATE_CREATE_INFO), .lineWidth = 1 };
    VkPipelineMultisampleStateCreateInfo samples = { TYPE(PIPELINE_MULTISAMPLE_STATE_CREATE_INFO), .rasterizationSamples = 4, .pSampleMask = &(VkSampleMask){ 7 } };
    VkPipelineColorBlendStateCreateInfo blend = { TYPE(PIPELINE_COLOR_BLEND_STATE_CREATE_INFO), .attachmentCount = 1,
        .pAttachments = &(VkPipelineColorBlendAttachmentState){ .blendEnable = 1, .srcColorBlendFactor = VK_BLEND_FACTOR_ONE, .colorWriteMask = 15 }, .blendConstants = { 0, 0.5f } };
    VkPipelineDynamicStateCreateInfo dynamic = { TYPE(PIPELINE_DYNAMIC_STATE_CREATE_INFO), .dynamicStateCount = 2,
        .pDynamicStates = (VkDynamicState[]){ VK_DYNAMIC_STATE_VIEWPORT, VK_DYNAMIC_STATE_PRIMITIVE_TOPOLOGY } };
    VkGraphicsPipelineCreateInfo info = { TYPE(GRAPHICS_PIPELINE_CREATE_INFO), .stageCount = 2, .pStages = stages, .pVertexInputState = &input, .pInputAssemblyState = &points,
        .pTessellationState = GARBAGE, .pViewportState = &viewport, .pRasterizationState = &raster, .pMultisampleState = &samples, .pColorBlendState = &blend,
        .pDynamicState = &dynamic, .layout = layout, .renderPass = pass };
    create(info);

    VkPipelineRenderingCreateInfo rendering = { TYPE(PIPELINE_RENDERING_CREATE_INFO), .colorAttachmentCount = 1, .pColorAttachmentFormats = &format };
    info.renderPass = VK_NULL_HANDLE, info.pNext = &rendering, info.pStages = stages + 1;
    create(info);

    VkPipeline libraries[4];
    VkGraphicsPipelineLibraryCreateInfoEXT part = { TYPE(GRAPHICS_PIPELINE_LIBRARY_CREATE_INFO_EXT), &rendering };
    VkPipelineDepthStencilStateCreateInfo depth = { TYPE(PIPELINE_DEPTH_STENCIL_STATE_CREATE_INFO), .back.reference = 3 };
    stages[0].module = VK_NULL_HANDLE, stages[0].pNext = &vertex;
    info.pNext = &part, info.flags = VK_PIPELINE_CREATE_LIBRARY_BIT_KHR, info.pDepthStencilState = &depth;
    for (int at = 0; at < 4; at++) {
        part.flags = 1 << at, info.stageCount = at == 1 || at == 2, info.pStages = info.stageCount ? &stages[at - 1] : NULL;
        libraries[at] = create(info);
    }
    VkPipelineLibraryCreateInfoKHR linked = { TYPE(PIPELINE_LIBRARY_CREATE_INFO_KHR), .libraryCount = 4, .pLibraries = libraries };
    create((VkGraphicsPipelineCreateInfo){ TYPE(GRAPHICS_PIPELINE_CREATE_INFO), &linked, .layout = layout });

    CreateShaders *make = (void *)vkGetDeviceProcAddr(device, "vkCreateShadersEXT");
    ShaderInfo objects[] = { { 1000482002, NULL, 1, VK_SHADER_STAGE_VERTEX_BIT, VK_SHADER_STAGE_FRAGMENT_BIT, 1, vertex.codeSize, vertex.pCode, "main", 1, &set },
        { 1000482002, NULL, 1, VK_SHADER_STAGE_FRAGMENT_BIT, 0, 1, fragment.codeSize, fragment.pCode, "main", 1, &set } };
    uint64_t shaders[2];
    CHECK(make(device, 2, objects, NULL, shaders));
    objects[0].flags = objects[1].flags = 0;
    CHECK(make(device, 2, objects, NULL, shaders));
    compiles += 3;

    trace_rays(layout, arguments + 4);
    printf("%d\n", compiles);
}
