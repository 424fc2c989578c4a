/* Creates compute pipelines from the modules that it is given, all in one call, and prints a line
 * after each call. Variables make it behave like other kinds of application:
 *
 *   PROCESSES, THREADS, ROUNDS  how many of each; every pipeline is specialized differently
 *   BINDINGS                    how many storage buffers the layout has (2)
 *   DISPATCH                    also dispatch the first pipeline, over no workgroups
 *   LAG                         leave its parent little time to run, as a loaded machine would
 *   HANDLER                     recover from a fault of its own first, as a virtual machine would
 *   STARVE                      be unable to open any file after the first round
 *   CRASH                       fault at the end, outside the driver
 */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#define MAX 16

static VkDevice device;
static VkPipelineLayout layout;
static VkShaderModule modules[MAX];
static int module_count, process;
static sigjmp_buf recovery;

static int setting(const char *name, int otherwise)
{
   return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static void recover(int number)
{
   siglongjmp(recovery, number);
}

static void dispatch(VkPipeline pipeline)
{
   VkCommandPool pool;
   VkCommandBuffer commands;
   VkQueue queue;
   vkCreateCommandPool(device, &(VkCommandPoolCreateInfo){VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO}, NULL, &pool);
   VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1};
   vkAllocateCommandBuffers(device, &allocation, &commands);
   vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO});
   vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
   vkCmdDispatch(commands, 0, 0, 0);
   vkEndCommandBuffer(commands);
   vkGetDeviceQueue(device, 0, 0, &queue);
   vkQueueSubmit(queue, 1, &(VkSubmitInfo){VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands}, NULL);
   vkQueueWaitIdle(queue);
}

static void *compile(void *thread)
{
   for (int round = 0; round < setting("ROUNDS", 1); round++) {
      uint32_t value = process << 24 | (uintptr_t)thread << 16 | round;
      VkSpecializationInfo constants = {1, &(VkSpecializationMapEntry){0, 0, sizeof value}, sizeof value, &value};
      VkComputePipelineCreateInfo infos[MAX];
      VkPipeline pipelines[MAX];
      for (int i = 0; i < module_count; i++) {
         VkPipelineShaderStageCreateInfo stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                  .module = modules[i], .pName = "main", .pSpecializationInfo = &constants};
         infos[i] = (VkComputePipelineCreateInfo){VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .stage = stage, .layout = layout};
      }
      if (vkCreateComputePipelines(device, NULL, module_count, infos, NULL, pipelines))
         exit(4);
      dprintf(1, "created\n");
      if (setting("STARVE", 0))
         setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
      if (setting("DISPATCH", 0))
         dispatch(pipelines[0]);
   }
   return NULL;
}

static void *hold_parent(void *unused)
{
   for (int turn = 0; turn < 10; turn++) {
      kill(getppid(), SIGSTOP);
      usleep(200000);
      kill(getppid(), SIGCONT);
      usleep(500);
   }
   return NULL;
}

static void create_device(void)
{
   VkInstance instance;
   VkPhysicalDevice physical;
   uint32_t count = 1;
   VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
   if (vkCreateInstance(&(VkInstanceCreateInfo){VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application}, NULL, &instance) ||
       vkEnumeratePhysicalDevices(instance, &count, &physical) < 0)
      exit(3);
   VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &(float){1}};
   VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
                              .pEnabledFeatures = &(VkPhysicalDeviceFeatures){.shaderInt64 = VK_TRUE, .shaderFloat64 = VK_TRUE}};
   if (vkCreateDevice(physical, &info, NULL, &device))
      exit(3);

   VkDescriptorSetLayoutBinding bindings[MAX];
   for (int i = 0; i < MAX; i++)
      bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
   VkDescriptorSetLayout set;
   VkDescriptorSetLayoutCreateInfo set_info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = setting("BINDINGS", 2), .pBindings = bindings};
   vkCreateDescriptorSetLayout(device, &set_info, NULL, &set);
   VkPipelineLayoutCreateInfo layout_info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set};
   vkCreatePipelineLayout(device, &layout_info, NULL, &layout);
}

int main(int argc, char **argv)
{
   while (process + 1 < setting("PROCESSES", 1) && fork() == 0)
      process++;
   create_device();

   if (setting("HANDLER", 0)) {
      sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover}, NULL);
      if (sigsetjmp(recovery, 1) == 0)
         *(volatile int *)8 = 1;
      dprintf(1, "recovered\n");
   }

   for (; module_count + 1 < argc; module_count++) {
      static uint32_t code[1 << 18];
      size_t size = fread(code, 1, sizeof code, fopen(argv[module_count + 1], "rb"));
      VkShaderModuleCreateInfo info = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code};
      vkCreateShaderModule(device, &info, NULL, &modules[module_count]);
   }
   pthread_t threads[MAX], holder;
   if (setting("LAG", 0))
      pthread_create(&holder, NULL, hold_parent, NULL);
   for (intptr_t i = 0; i < setting("THREADS", 1); i++)
      pthread_create(&threads[i], NULL, compile, (void *)i);
   for (int i = 0; i < setting("THREADS", 1); i++)
      pthread_join(threads[i], NULL);
   if (setting("LAG", 0))
      pthread_join(holder, NULL);

   wait(NULL);
   if (setting("CRASH", 0))
      *(volatile int *)8 = 1;
   return 0;
}
