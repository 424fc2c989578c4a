# The payloads of a .nscap file's records. docs/format.md describes the container around them.
#
# Released files must keep opening: add fields and enumerants, never change or renumber one.
# A Key names another record by its content.

@0xc5b2a4f1d7e39b61;

using Key = Data;

struct Run {
  # The command that was recorded. Nothing in it is ever acted on. Later Run records add the
  # variables that a launcher or the application set.
  command @0 :List(Text);  # by default, only the program's file name
  environment @1 :List(Text);  # NAME=value, for the variables that steer Mesa
  openclUnseen @2 :Text;  # why OpenCL calls could not have been recorded, if that is so
}

struct Exit {
  # The application ended unsuccessfully.
  waitStatus @0 :Int32;  # as waitpid returns it
}

struct Compile {
  union {
    vulkan @0 :VulkanPipeline;
    opencl @1 :Program;
    opengl @2 :Glsl;
  }
}

struct Outcome {
  # The driver returned from a compile. One without an outcome never did.
  compile @0 :Key;
  code @1 :Int32;  # a VkResult or a cl_int
  log @2 :Text;
  binary @3 :Key;  # of an OpenCL binary that the application then took; no record holds that
}

struct Driver {
  # The one that the application used.
  name @0 :Text;
  version @1 :Text;
  device @2 :Text;
}

# Vulkan

struct Structure {
  # Any structure of the Vulkan registry, by its members' names. Absent members are zero.
  type @0 :UInt32;
  fields @1 :List(Field);
  unrecorded @2 :Bool;  # the application passed it, but the recorder could not read it
  children @3 :List(Structure);  # those that it holds or points to, in order
  member @4 :Text;  # in a child: the parent's member that it is under, pNext for a chain

  struct Field {
    name @0 :Text;
    values @1 :List(UInt64);  # one for a scalar, and any number for an array
  }
}

struct Device {
  driver @0 :Driver;
  apiVersion @1 :UInt32;
  extensions @2 :List(Text);
  features @3 :List(Structure);
  complete @4 :Bool;  # false if features and extensions other than these may have been enabled
  isZinks @5 :Bool;  # Mesa made the modules itself, from the application's GLSL
  application @6 :Application;
  subgroupSize @7 :UInt32;  # of the recording device; zero if unknown
}

struct Application {
  # What driconf matches on. All but the executable are members of VkApplicationInfo.
  name @0 :Text;
  version @1 :UInt32;
  engineName @2 :Text;
  engineVersion @3 :UInt32;
  executable @4 :Text;  # a file name, without its directory
}

struct VulkanPipeline {
  kind @0 :Kind;
  device @1 :Key;  # a blob that holds a Device
  flags @2 :UInt32;
  chain @3 :List(Structure);
  stages @4 :List(Stage);
  layout @5 :Layout;
  state @6 :Structure;  # the rest of a graphics or ray tracing create info
  renderPass @7 :List(Structure);  # its create info and that one's chain
  libraries @8 :List(VulkanPipeline);

  enum Kind {
    compute @0;
    graphics @1;
    shaderObject @2;
    rayTracing @3;
  }
}

struct Stage {
  stage @0 :UInt32;
  flags @1 :UInt32;
  chain @2 :List(Structure);
  module @3 :Key;  # a blob of SPIR-V; empty if the application named it by an identifier
  entryPoint @4 :Text;
  constants @5 :List(Constant);
  nextStages @6 :UInt32;  # of a shader object
}

struct Constant {
  id @0 :UInt32;
  value @1 :Data;
}

struct Layout {
  flags @0 :UInt32;
  sets @1 :List(SetLayout);
  pushConstants @2 :List(PushConstantRange);
}

struct SetLayout {
  flags @0 :UInt32;
  chain @1 :List(Structure);
  bindings @2 :List(Binding);
}

struct Binding {
  binding @0 :UInt32;
  type @1 :UInt32;
  count @2 :UInt32;
  stages @3 :UInt32;
  samplers @4 :List(List(Structure));  # each a VkSamplerCreateInfo and its chain
}

struct PushConstantRange {
  stages @0 :UInt32;
  offset @1 :UInt32;
  size @2 :UInt32;
}

# OpenCL

struct Program {
  kind @0 :Kind;
  driver @1 :Driver;
  code @2 :Key;  # a blob
  options @3 :Text;
  constants @4 :List(Constant);
  headers @5 :List(Header);
  inputs @6 :List(Program);  # of a link

  struct Header {
    name @0 :Text;  # as it is included
    code @1 :Key;   # a blob
  }

  enum Kind {
    source @0;
    il @1;
    binary @2;
    object @3;  # source or IL given to clCompileProgram
    link @4;
  }
}

# OpenGL

struct Glsl {
  driver @0 :Driver;
  profile @1 :Profile;
  shaders @2 :List(Shader);
  links @3 :Bool;  # otherwise its one shader is only compiled
  separable @4 :Bool;
  attributes @5 :List(Placement);
  outputs @6 :List(Placement);
  feedback @7 :List(Text);
  feedbackMode @8 :UInt32;
  executable @9 :Text;  # the file name that driconf matches on

  enum Profile {
    compatibility @0;
    core @1;
    es @2;
  }

  struct Shader {
    stage @0 :UInt32;  # a shader's type, or an assembly program's target
    source @1 :Key;    # a blob
  }

  struct Placement {
    name @0 :Text;
    location @1 :UInt32;
    index @2 :UInt32;
  }
}

# Traces

struct Timeline {
  # One shader's way through the passes.
  compile @0 :Key;  # empty for a shader of the driver's own
  tables @1 :Key;   # a blob that holds Tables
  stage @2 :Text;
  name @3 :Text;
  internal @4 :Bool;
  strings @5 :List(Text);
  steps @6 :List(Step);
  runs @7 :List(Run);
  partial @8 :Bool;  # earlier steps may be missing, as when a debugger began to watch late
  module @9 :Key;    # a blob of the SPIR-V that it came from, if its compile does not hold that
  assembly @10 :Key; # a blob of that SPIR-V as its author wrote it, a line for each instruction

  struct Step {
    kind @0 :Kind;
    claim @1 :Claim;
    pass @2 :UInt32;      # in strings
    site @3 :UInt32;      # in strings
    snapshot @4 :UInt32;  # the IR after this step, counted through the runs
    validated @5 :Bool;
  }

  enum Kind {
    start @0;
    pass @1;
    direct @2;
    between @3;
    checkpoint @4;
    stop @5;
  }

  enum Claim {
    none @0;
    progress @1;
    noProgress @2;
  }

  struct Run {
    # Consecutive snapshots, each a Shader message, end to end in one blob so that they compress
    # against each other.
    blob @0 :Key;
    sizes @1 :List(UInt32);
    instructions @2 :List(UInt32);
    states @3 :List(UInt32);  # equal for two of a timeline that differ only in numbering
  }
}

# Dispatches

struct Launch {
  # What was run, and over what.
  compile @0 :Key;
  kernel @1 :Text;
  dimensions @2 :UInt8;   # zero for an indirect dispatch whose size is not known
  size @3 :List(UInt64);  # workgroups in Vulkan, and work-items in OpenCL
  offset @4 :List(UInt64);
  local @5 :List(UInt64); # OpenCL only; zero leaves it to the driver
}

struct Launches {
  # Dispatches in the order of their submission. Each process is a stream, and counts its own.
  stream @0 :UInt64;
  first @1 :UInt64;
  launches @2 :List(Launch);
  runs @3 :List(UInt32);  # pairs: a position in launches, and how often in a row
}

struct Dispatch {
  # One of those, with all that it takes to run it again.
  stream @0 :UInt64;
  ordinal @1 :UInt64;
  launch @2 :Launch;
  problem @3 :Text;   # why its data is not here, if it is not
  previous @4 :Key;   # in a script: the dispatch that leaves its resources as it finds them
  resources @5 :List(Resource);
  arguments @6 :List(Argument);
  pushConstants @7 :Data;

  struct Resource {
    # Memory that no other resource of the dispatch overlaps.
    size @0 :UInt64;
    contents @1 :Key;    # a blob; absent for zeros. An image's levels are tightly packed in order.
    address @2 :UInt64;  # what pointers to it held, or zero
    image @3 :Image;
  }

  struct Image {
    type @0 :UInt32;         # a VkImageType or a cl_mem_object_type
    format @1 :UInt32;       # a VkFormat or a cl_channel_order
    channelType @2 :UInt32;  # OpenCL only
    extent @3 :List(UInt32);
    layers @4 :UInt32;
    levels @5 :UInt32;
    samples @6 :UInt32;
  }

  struct Argument {
    set @0 :UInt32;
    binding @1 :UInt32;  # or a kernel argument's position
    element @2 :UInt32;
    type @3 :UInt32;     # a VkDescriptorType
    sampler @4 :List(Structure);
    resource @5 :UInt32;
    offset @6 :UInt64;
    size @7 :UInt64;
    union {
      nothing @8 :Void;  # a sampler alone, a null descriptor or pointer, or local memory of that size
      buffer @9 :Void;
      pointer @10 :Void; # shared virtual memory
      texels @11 :UInt32;
      image @12 :View;
      value @13 :Data;
    }
  }

  struct View {
    type @0 :UInt32;
    format @1 :UInt32;
    swizzle @2 :List(UInt32);
    firstLevel @3 :UInt32;
    levels @4 :UInt32;
    firstLayer @5 :UInt32;
    layers @6 :UInt32;
  }
}

struct Duplicate {
  # A dispatch whose launch, arguments and data equal those of an earlier Dispatch record.
  stream @0 :UInt64;
  ordinal @1 :UInt64;
}

struct Results {
  # What a dispatch leaves in its resources. One that has none never finished.
  dispatch @0 :Key;
  source @1 :Source;
  expected @2 :List(Expectation);

  enum Source {
    recording @0;  # every resource that is not listed is as it was
    test @1;       # only what is listed is claimed
    failingTest @2;  # the test says that something listed will not hold
    unstable @3;   # from a driver that did not agree with itself
    seeds @4;      # the inputs are made up, and nothing is claimed
  }

  struct Expectation {
    resource @0 :UInt32;
    offset @1 :UInt64;
    bytes @2 :Key;
    # A test states its own type and tolerance. Without a size here, the shader's type is used.
    kind @3 :Kind;
    size @4 :UInt8;
    lanes @5 :UInt8;   # of each `stride` scalars, only the first so many count
    stride @6 :UInt8;
    absolute @7 :Float64;
    relative @8 :Float64;
    ulps @9 :Float64 = -1;
    # Negative, unless floats are compared as piglit does.
  }

  enum Kind { uint @0; int @1; float @2; unorm @3; snorm @4; }
}
