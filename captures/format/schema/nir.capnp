# A snapshot of NIR, and the driver's opcode tables. Each is a blob that a Timeline refers to.
#
# Released files must keep opening: add fields and enumerants, never change or renumber one.

@0xe3a1c97b54d2f806;

struct Tables {
  alu @0 :List(Alu);
  intrinsics @1 :List(Intrinsic);
  enums @2 :List(Enum);

  struct Alu {
    name @0 :Text;
    outputSize @1 :UInt8;
    outputType @2 :UInt8;  # a nir_alu_type
    inputSizes @3 :Data;
    inputTypes @4 :Data;
    validFpMath @5 :UInt16;  # nir_fp_math_control bits plus one; zero if the driver has none
  }

  struct Intrinsic {
    name @0 :Text;
    srcComponents @1 :List(Int8);
    hasDest @2 :Bool;
    destComponents @3 :UInt8;
    destBitSizes @4 :UInt8;
    bitSizeSrc @5 :Int8;
    indices @6 :List(Index);
  }

  struct Index {
    name @0 :Text;
    slot @1 :UInt8;
    slots @2 :UInt8;
  }

  struct Enum {
    name @0 :Text;
    names @1 :List(Text);
    values @2 :List(UInt64);
  }
}

struct Shader {
  # An optional index is stored plus one, with zero for none.
  stage @0 :Text;
  name @1 :Text;
  internal @2 :Bool;
  workgroupSize @3 :List(UInt32);
  sharedSize @4 :UInt32;
  scratchSize @5 :UInt32;
  constantData @6 :Data;
  types @7 :List(Type);
  variables @8 :List(Variable);
  functions @9 :List(Function);
  defects @10 :List(Defect);
  sharedIsAliased @11 :Bool;
  sharedIsZeroed @12 :Bool;
  floatControls @13 :UInt32;  # float_controls_execution_mode

  struct Type {
    name @0 :Text;
    explicitStride @1 :UInt32;
    union {
      numeric :group {
        scalar @2 :UInt8;  # a nir_alu_type
        rows @3 :UInt8;
        columns @4 :UInt8;
      }
      array :group {
        element @5 :UInt32;
        length @6 :UInt32;
      }
      members @7 :List(Member);
      sampler @8 :Void;
      texture @9 :Void;
      image @10 :Void;
      other @11 :Void;
    }
    rowMajor @12 :Bool;
    packed @13 :Bool;
  }

  struct Member {
    name @0 :Text;
    type @1 :UInt32;
    offset @2 :Int32;
  }

  struct Variable {
    name @0 :Text;
    type @1 :UInt32;  # optional
    mode @2 :UInt32;
    owner @3 :UInt32;  # optional
    undeclared @4 :Bool;
    descriptorSet @5 :UInt32;
    binding @6 :UInt32;
    location @7 :Int32;
    driverLocation @8 :UInt32;
    initializer @9 :List(UInt64);
    addressing @10 :UInt8;  # optional; it and the next two are an inline sampler's
    normalized @11 :Bool;
    linear @12 :Bool;
    imageFormat @13 :UInt32;  # optional; a pipe_format
    bindless @14 :Bool;
    compact @15 :Bool;
    patch @16 :Bool;
    perPrimitive @17 :Bool;
    perVertex @18 :Bool;
    perView @19 :Bool;
  }

  struct Function {
    name @0 :Text;
    params @1 :List(Param);
    isEntrypoint @2 :Bool;
    code @3 :Data;  # the body, as docs/format.md describes; absent for a declaration

    # For a function that was parsed: its blocks' labels, and each instruction as it was written.
    isLegacy @4 :Bool;
    labels @5 :List(UInt32);
    lines @6 :Text;
    trust @7 :UInt8;  # 0 whole, 1 lines may be missing, 2 a fragment
  }

  struct Param {
    name @0 :Text;
    components @1 :UInt8;
    bits @2 :UInt8;
  }

  struct Defect {
    rule @0 :Text;
    site @1 :Site;
    function @2 :UInt32;
    index @3 :UInt32;    # of the variable, block or instruction
    operand @4 :UInt32;  # optional
    values @5 :List(UInt32);
    message @6 :Text;
    expected @7 :Text;
    actual @8 :Text;
  }

  enum Site {
    shader @0;
    variable @1;
    function @2;
    block @3;
    branch @4;
    instruction @5;
  }
}
