//! Emits a module that has one entry point with one basic block.

use std::collections::BTreeSet;

use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, MAGIC_NUMBER,
    MemoryModel, Op, StorageClass,
};
use rustc_hash::FxHashMap;

use super::GENERATED_ENTRY_POINT;
use crate::{NumericType, Qualifiers, ScalarType, Type, Variable};

const FUNCTION_ID: u32 = 1;

pub struct Builder {
    pub model: ExecutionModel,
    last_id: u32,
    capabilities: BTreeSet<Capability>,
    extensions: BTreeSet<&'static str>,
    interface: Vec<u32>,
    modes: Vec<u32>,
    annotations: Vec<u32>,
    globals: Vec<u32>,
    body: Vec<u32>,
    /// Types without decorations, by opcode and operands.
    plain_types: FxHashMap<(Op, Vec<u32>), u32>,
    structs: FxHashMap<Type, u32>,
    constants: FxHashMap<u32, u32>,
}

impl Builder {
    pub fn new(model: ExecutionModel) -> Self {
        let mut builder = Self {
            model,
            last_id: FUNCTION_ID,
            capabilities: BTreeSet::from([Capability::Shader]),
            extensions: BTreeSet::new(),
            interface: Vec::new(),
            modes: Vec::new(),
            annotations: Vec::new(),
            globals: Vec::new(),
            body: Vec::new(),
            plain_types: FxHashMap::default(),
            structs: FxHashMap::default(),
            constants: FxHashMap::default(),
        };
        match model {
            ExecutionModel::Vertex | ExecutionModel::Fragment => {}
            ExecutionModel::TessellationControl | ExecutionModel::TessellationEvaluation => {
                builder.add_capability(Capability::Tessellation)
            }
            ExecutionModel::TaskEXT | ExecutionModel::MeshEXT => {
                builder.add_capability(Capability::MeshShadingEXT)
            }
            _ => builder.add_capability(Capability::RayTracingKHR),
        }
        builder
    }

    /// Also adds the extension that defines it.
    pub fn add_capability(&mut self, capability: Capability) {
        self.capabilities.insert(capability);
        self.extensions.extend(match capability {
            Capability::MeshShadingEXT => Some("SPV_EXT_mesh_shader"),
            Capability::RayTracingKHR => Some("SPV_KHR_ray_tracing"),
            Capability::ShaderViewportIndexLayerEXT => Some("SPV_EXT_shader_viewport_index_layer"),
            Capability::PhysicalStorageBufferAddresses => Some("SPV_KHR_physical_storage_buffer"),
            _ => None,
        });
    }

    pub fn add_mode(&mut self, mode: ExecutionMode, operands: &[u32]) {
        encode(&mut self.modes, Op::ExecutionMode, &[&[FUNCTION_ID, mode as u32], operands]);
    }

    pub fn decorate(&mut self, id: u32, decoration: Decoration) {
        encode(&mut self.annotations, Op::Decorate, &[&[id, decoration as u32]]);
    }

    pub fn declare_plain_type(&mut self, op: Op, operands: &[u32]) -> u32 {
        if let Some(&id) = self.plain_types.get(&(op, operands.into())) {
            return id;
        }
        let id = self.allocate_id();
        encode(&mut self.globals, op, &[&[id], operands]);
        self.plain_types.insert((op, operands.into()), id);
        id
    }

    pub fn declare_vector(&mut self, scalar: ScalarType, component_count: u32) -> u32 {
        let ScalarType { numeric, bit_size } = scalar;
        let component = match numeric {
            NumericType::Bool => self.declare_plain_type(Op::TypeBool, &[]),
            NumericType::Int => self.declare_plain_type(Op::TypeInt, &[bit_size, 1]),
            NumericType::Uint => self.declare_plain_type(Op::TypeInt, &[bit_size, 0]),
            NumericType::Float => self.declare_plain_type(Op::TypeFloat, &[bit_size]),
        };
        match component_count {
            1 => component,
            _ => self.declare_plain_type(Op::TypeVector, &[component, component_count]),
        }
    }

    /// `class` decides which capability a type of other than 32 bits needs.
    pub fn declare_type(&mut self, ty: &Type, class: StorageClass) -> u32 {
        match ty {
            &Type::Vector(scalar, component_count) => {
                self.add_type_capability(scalar, class);
                self.declare_vector(scalar, component_count)
            }
            Type::Matrix(column, column_count) => {
                let column = self.declare_type(column, class);
                self.declare_plain_type(Op::TypeMatrix, &[column, *column_count])
            }
            Type::Array(element, length) => {
                let operands = [self.declare_type(element, class), self.declare_constant(*length)];
                self.declare_plain_type(Op::TypeArray, &operands)
            }
            Type::Struct { .. } if self.structs.contains_key(ty) => self.structs[ty],
            Type::Struct { is_block, members } => {
                let member_types =
                    Vec::from_iter(members.iter().map(|each| self.declare_type(&each.ty, class)));
                let id = self.allocate_id();
                encode(&mut self.globals, Op::TypeStruct, &[&[id], &member_types]);
                if *is_block {
                    self.decorate(id, Decoration::Block);
                }
                for (index, member) in (0..).zip(members) {
                    self.add_qualifiers(Op::MemberDecorate, &[id, index], &member.qualifiers);
                }
                self.structs.insert(ty.clone(), id);
                id
            }
        }
    }

    pub fn declare_pointer(&mut self, ty: &Type, class: StorageClass) -> u32 {
        let pointee = self.declare_type(ty, class);
        self.declare_plain_type(Op::TypePointer, &[class as u32, pointee])
    }

    /// An unsigned 32-bit constant.
    pub fn declare_constant(&mut self, value: u32) -> u32 {
        if let Some(&id) = self.constants.get(&value) {
            return id;
        }
        let (ty, id) = (self.declare_vector(ScalarType::UINT, 1), self.allocate_id());
        encode(&mut self.globals, Op::Constant, &[&[ty, id, value]]);
        self.constants.insert(value, id);
        id
    }

    pub fn declare_variable(&mut self, variable: &Variable, class: StorageClass) -> u32 {
        let ty = match variable.vertex_count {
            Some(length) => Type::Array(variable.ty.clone().into(), length),
            None => variable.ty.clone(),
        };
        let (pointer, id) = (self.declare_pointer(&ty, class), self.allocate_id());
        encode(&mut self.globals, Op::Variable, &[&[pointer, id, class as u32]]);
        self.add_qualifiers(Op::Decorate, &[id], &variable.qualifiers);
        self.interface.push(id);
        id
    }

    /// Appends an instruction that has a result, and returns its id.
    pub fn emit_value(&mut self, op: Op, ty: u32, operands: &[u32]) -> u32 {
        let id = self.allocate_id();
        encode(&mut self.body, op, &[&[ty, id], operands]);
        id
    }

    pub fn emit(&mut self, op: Op, operands: &[u32]) {
        encode(&mut self.body, op, &[operands]);
    }

    /// The caller has emitted the block's terminator.
    pub fn finish(mut self) -> Vec<u32> {
        let void = self.declare_plain_type(Op::TypeVoid, &[]);
        let (signature, label) =
            (self.declare_plain_type(Op::TypeFunction, &[void]), self.allocate_id());
        let has = |capability| self.capabilities.contains(&capability);
        let needs_1_4 = has(Capability::MeshShadingEXT) || has(Capability::RayTracingKHR);
        let version = if needs_1_4 { 0x1_04_00 } else { 0x1_03_00 };
        let addressing = match has(Capability::PhysicalStorageBufferAddresses) {
            true => AddressingModel::PhysicalStorageBuffer64,
            false => AddressingModel::Logical,
        };
        let mut words = vec![MAGIC_NUMBER, version, 0, self.last_id + 1, 0];
        for &capability in &self.capabilities {
            encode(&mut words, Op::Capability, &[&[capability as u32]]);
        }
        for extension in &self.extensions {
            encode(&mut words, Op::Extension, &[&encode_string(extension)]);
        }
        encode(&mut words, Op::MemoryModel, &[&[addressing as u32, MemoryModel::GLSL450 as u32]]);
        let name = encode_string(GENERATED_ENTRY_POINT);
        let entry_point = [self.model as u32, FUNCTION_ID];
        encode(&mut words, Op::EntryPoint, &[&entry_point, &name, &self.interface]);
        words.extend(self.modes);
        encode(&mut words, Op::Name, &[&[FUNCTION_ID], &name]);
        words.extend([self.annotations, self.globals].concat());
        encode(&mut words, Op::Function, &[&[void, FUNCTION_ID, 0, signature]]);
        encode(&mut words, Op::Label, &[&[label]]);
        words.extend(self.body);
        encode(&mut words, Op::FunctionEnd, &[]);
        words
    }

    fn allocate_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn add_type_capability(&mut self, scalar: ScalarType, class: StorageClass) {
        let is_varying = matches!(class, StorageClass::Input | StorageClass::Output);
        self.add_capability(match (scalar.numeric, scalar.bit_size) {
            (_, 16) if is_varying => Capability::StorageInputOutput16,
            (NumericType::Float, 16) => Capability::Float16,
            (NumericType::Float, 64) => Capability::Float64,
            (_, 8) => Capability::Int8,
            (_, 16) => Capability::Int16,
            (_, 64) => Capability::Int64,
            _ => return,
        });
    }

    /// `target` is an id, or a struct's id and a member index.
    fn add_qualifiers(&mut self, op: Op, target: &[u32], qualifiers: &Qualifiers) {
        let valued = [
            (Decoration::Location, qualifiers.location),
            (Decoration::Component, qualifiers.component),
            (Decoration::BuiltIn, qualifiers.built_in.map(|built_in| built_in as u32)),
        ];
        for (decoration, value) in valued {
            if let Some(value) = value {
                encode(&mut self.annotations, op, &[target, &[decoration as u32, value]]);
            }
        }
        if qualifiers.is_patch {
            encode(&mut self.annotations, op, &[target, &[Decoration::Patch as u32]]);
        }
        if qualifiers.is_per_primitive {
            self.add_capability(Capability::MeshShadingEXT);
            encode(&mut self.annotations, op, &[target, &[Decoration::PerPrimitiveEXT as u32]]);
        }
        if let Some(built_in) = qualifiers.built_in.filter(|_| !qualifiers.is_unused) {
            self.add_built_in_capabilities(built_in);
        }
    }

    fn add_built_in_capabilities(&mut self, built_in: BuiltIn) {
        use ExecutionModel::{Fragment, MeshEXT, TessellationControl, TessellationEvaluation};
        let capabilities: &[_] = match (built_in, self.model) {
            (BuiltIn::ClipDistance, _) => &[Capability::ClipDistance],
            (BuiltIn::CullDistance, _) => &[Capability::CullDistance],
            (BuiltIn::PointSize, TessellationControl | TessellationEvaluation) => {
                &[Capability::TessellationPointSize]
            }
            (_, MeshEXT) => &[],
            (BuiltIn::PrimitiveId, Fragment) => &[Capability::Geometry],
            (BuiltIn::Layer, _) => &[Capability::ShaderViewportIndexLayerEXT],
            (BuiltIn::ViewportIndex, _) => {
                &[Capability::ShaderViewportIndexLayerEXT, Capability::MultiViewport]
            }
            _ => &[],
        };
        capabilities.iter().for_each(|&capability| self.add_capability(capability));
    }
}

fn encode(section: &mut Vec<u32>, op: Op, operands: &[&[u32]]) {
    let operands = operands.concat();
    section.push((operands.len() as u32 + 1) << 16 | op as u32);
    section.extend(operands);
}

fn encode_string(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(4), 0);
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}
