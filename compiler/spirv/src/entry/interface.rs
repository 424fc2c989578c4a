//! The variables through which a stage communicates with its neighbors.

use rspirv::spirv::{BuiltIn, Decoration, ExecutionModel, Op, StorageClass};

use super::{NO_MEMBER, Reflection};
use crate::Instruction;

/// Bounds the number of type nodes of one variable, and the vectors of one input or output.
const MAX_NODES: u64 = 4096;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InterfaceError {
    #[error("an interface variable has an unsupported or malformed type ({0})")]
    UnsupportedType(String),
    #[error("the length of an interface array is not a positive integer constant")]
    UnknownLength,
    #[error("an interface variable has over {MAX_NODES} parts or {MAX_DEPTH} levels of nesting")]
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NumericType {
    Bool,
    Int,
    Uint,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScalarType {
    pub numeric: NumericType,
    pub bit_size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// With its component count, which is 1 for a scalar.
    Vector(ScalarType, u32),
    /// A column type and the column count.
    Matrix(Box<Type>, u32),
    Array(Box<Type>, u32),
    Struct {
        is_block: bool,
        members: Vec<Member>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub ty: Type,
    pub qualifiers: Qualifiers,
}

/// The decorations that take part in interface matching.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qualifiers {
    pub location: Option<u32>,
    pub component: Option<u32>,
    pub built_in: Option<BuiltIn>,
    /// It is a built-in that is declared, and that the entry point never accesses.
    pub is_unused: bool,
    pub is_patch: bool,
    pub is_per_primitive: bool,
    /// The `Index` of dual-source blending.
    pub blend_index: u32,
    pub stream: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Excludes the outer array of a variable that has an element for each vertex or primitive.
    pub ty: Type,
    pub qualifiers: Qualifiers,
    /// The length of that outer array.
    pub vertex_count: Option<u32>,
}

/// A scalar or a vector of an input or an output, at its location.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub location: u32,
    pub component: u32,
    pub scalar: ScalarType,
    pub component_count: u32,
}

impl ScalarType {
    pub const UINT: Self = Self { numeric: NumericType::Uint, bit_size: 32 };
    pub const FLOAT: Self = Self { numeric: NumericType::Float, bit_size: 32 };
}

impl Slot {
    /// A 64-bit vector of three or four components takes two.
    pub fn location_count(self) -> u32 {
        if self.scalar.bit_size == 64 && self.component_count > 2 { 2 } else { 1 }
    }
}

impl Type {
    /// The members of a struct, or of the struct in an array.
    pub fn members(&self) -> &[Member] {
        match self {
            Type::Array(element, _) => element.members(),
            Type::Struct { members, .. } => members,
            _ => &[],
        }
    }

    fn count_vectors(&self) -> u64 {
        match self {
            Type::Vector(..) => 1,
            Type::Matrix(element, length) | Type::Array(element, length) => {
                element.count_vectors().saturating_mul((*length).into()).max((*length).into())
            }
            Type::Struct { members, .. } => {
                members.iter().map(|member| member.ty.count_vectors()).fold(0, u64::saturating_add)
            }
        }
    }

    /// The size in bytes without any padding, which is a lower bound for every driver.
    pub fn packed_size(&self) -> u64 {
        match self {
            Type::Vector(scalar, count) => u64::from(scalar.bit_size / 8) * u64::from(*count),
            Type::Matrix(element, length) | Type::Array(element, length) => {
                element.packed_size().saturating_mul((*length).into())
            }
            Type::Struct { members, .. } => {
                members.iter().map(|member| member.ty.packed_size()).fold(0, u64::saturating_add)
            }
        }
    }

    fn collect_slots(&self, location: &mut u32, component: u32, slots: &mut Vec<Slot>) {
        match self {
            &Type::Vector(scalar, component_count) => {
                let slot = Slot { location: *location, component, scalar, component_count };
                *location = location.saturating_add(slot.location_count());
                slots.push(slot);
            }
            Type::Matrix(element, length) | Type::Array(element, length) => {
                (0..*length).for_each(|_| element.collect_slots(location, component, slots))
            }
            Type::Struct { members, .. } => {
                for Member { ty, qualifiers } in members {
                    *location = qualifiers.location.unwrap_or(*location);
                    ty.collect_slots(location, qualifiers.component.unwrap_or(0), slots);
                }
            }
        }
    }
}

impl Variable {
    pub fn built_in(built_in: BuiltIn, ty: Type) -> Self {
        let qualifiers = Qualifiers { built_in: Some(built_in), ..Qualifiers::default() };
        Self { ty, qualifiers, vertex_count: None }
    }

    /// Its own qualifiers, then those of its members.
    fn all_qualifiers(&self) -> impl Iterator<Item = &Qualifiers> {
        [&self.qualifiers].into_iter().chain(self.ty.members().iter().map(|each| &each.qualifiers))
    }

    pub fn is_built_in(&self) -> bool {
        self.all_qualifiers().any(|qualifiers| qualifiers.built_in.is_some())
    }

    pub fn accessed_built_ins(&self) -> Vec<BuiltIn> {
        let accessed = self.all_qualifiers().filter(|qualifiers| !qualifiers.is_unused);
        accessed.filter_map(|qualifiers| qualifiers.built_in).collect()
    }

    pub fn is_per_primitive(&self) -> bool {
        self.all_qualifiers().any(|qualifiers| qualifiers.is_per_primitive)
    }

    /// Whether tessellation and geometry stages hold one for each vertex.
    pub fn is_per_vertex(&self) -> bool {
        use BuiltIn::{ClipDistance, CullDistance, PointSize, Position};
        !self.all_qualifiers().any(|qualifiers| qualifiers.is_patch)
            && self.qualifiers.built_in.is_none_or(|built_in| {
                matches!(built_in, Position | PointSize | ClipDistance | CullDistance)
            })
    }

    /// Empty for a built-in.
    pub fn collect_slots(&self) -> Vec<Slot> {
        let (Qualifiers { location, component, .. }, mut slots) = (self.qualifiers, Vec::new());
        if !self.is_built_in() {
            self.ty.collect_slots(&mut location.unwrap_or(0), component.unwrap_or(0), &mut slots);
        }
        slots
    }
}

impl Reflection<'_> {
    /// The variables of a storage class that the entry point lists in its interface or uses.
    pub fn collect_variables(&self, class: StorageClass) -> Result<Vec<Variable>, InterfaceError> {
        let name_word_count = self.declaration.string(3).len() / 4 + 1;
        let listed = self.declaration.words.get(3 + name_word_count..).unwrap_or_default();
        let listed = rustc_hash::FxHashSet::from_iter(listed);
        let is_in_interface = |variable: &Instruction| {
            let id = variable.word(2);
            variable.word(3) == class as u32
                && (listed.contains(&id) || self.used_pointers.contains(&id))
        };
        let variables = self.module.all(Op::Variable).filter(is_in_interface);
        variables.map(|variable| self.read_variable(variable.word(2), class)).collect()
    }

    fn read_variable(&self, id: u32, class: StorageClass) -> Result<Variable, InterfaceError> {
        let is_varying = matches!(class, StorageClass::Input | StorageClass::Output);
        let pointee = self.find_type(id).map_or(0, |pointer| pointer.word(3));
        let mut variable = Variable {
            ty: self.read_type(pointee, is_varying, 0, &mut { MAX_NODES })?,
            qualifiers: self.read_qualifiers(id, NO_MEMBER),
            vertex_count: None,
        };
        let is_arrayed = match (self.model, class) {
            (ExecutionModel::MeshEXT | ExecutionModel::MeshNV, StorageClass::Output) => true,
            (ExecutionModel::Fragment, StorageClass::Input) => {
                self.find_decoration(id, Decoration::PerVertexKHR).is_some()
            }
            (ExecutionModel::TessellationControl, _) if is_varying => variable.is_per_vertex(),
            (
                ExecutionModel::TessellationEvaluation | ExecutionModel::Geometry,
                StorageClass::Input,
            ) => variable.is_per_vertex(),
            _ => false,
        };
        if is_arrayed && let Type::Array(element, length) = variable.ty.clone() {
            (variable.ty, variable.vertex_count) = (*element, Some(length));
        }
        if is_varying && variable.ty.count_vectors() > MAX_NODES {
            return Err(InterfaceError::TooLarge);
        }
        variable.qualifiers.is_unused =
            variable.qualifiers.built_in.is_some() && !self.used_pointers.contains(&id);
        let member_operand = 4 + usize::from(variable.vertex_count.is_some());
        if let Type::Struct { members, .. } = &mut variable.ty {
            for (index, Member { qualifiers, .. }) in (0..).zip(members) {
                qualifiers.is_unused = qualifiers.built_in.is_some()
                    && !self.accesses_member(id, member_operand, index);
            }
        }
        Ok(variable)
    }

    /// `operand` is the word of an access chain that selects the member.
    fn accesses_member(&self, variable: u32, operand: usize, member: u32) -> bool {
        self.body.iter().any(|instruction| match instruction.op() {
            Some(Op::AccessChain | Op::InBoundsAccessChain) => {
                let selected = self.get_constant(instruction.word(operand));
                instruction.word(3) == variable && selected.is_none_or(|index| index == member)
            }
            Some(Op::Load | Op::CopyObject) => instruction.word(3) == variable,
            Some(Op::Store) => instruction.word(1) == variable,
            Some(Op::CopyMemory) => [instruction.word(1), instruction.word(2)].contains(&variable),
            _ => false,
        })
    }

    fn read_qualifiers(&self, id: u32, member: u32) -> Qualifiers {
        let find = |decoration| self.find_member_decoration(id, member, decoration);
        Qualifiers {
            location: find(Decoration::Location),
            component: find(Decoration::Component),
            built_in: find(Decoration::BuiltIn).and_then(BuiltIn::from_u32),
            is_unused: false,
            is_patch: find(Decoration::Patch).is_some(),
            is_per_primitive: find(Decoration::PerPrimitiveEXT).is_some(),
            blend_index: find(Decoration::Index).unwrap_or(0),
            stream: find(Decoration::Stream).unwrap_or(0),
        }
    }

    pub(super) fn read_memory_type(&self, id: u32) -> Option<Type> {
        self.read_type(id, false, 0, &mut { MAX_NODES }).ok()
    }

    fn read_type(
        &self,
        id: u32,
        is_varying: bool,
        depth: usize,
        node_budget: &mut u64,
    ) -> Result<Type, InterfaceError> {
        *node_budget = node_budget
            .checked_sub(1)
            .filter(|_| depth < MAX_DEPTH)
            .ok_or(InterfaceError::TooLarge)?;
        let ty = self.module.definition(id);
        let ty = ty.ok_or_else(|| InterfaceError::UnsupportedType(format!("%{id}")))?;
        let mut read_nested = |id| self.read_type(id, is_varying, depth + 1, node_budget);
        let scalar = |numeric, bit_size| Type::Vector(ScalarType { numeric, bit_size }, 1);
        let has_standard_size = matches!(ty.word(2), 8 | 16 | 32 | 64);
        let has_vector_length = matches!(ty.word(3), 2..=4);
        Ok(match ty.op() {
            Some(Op::TypeBool) => scalar(NumericType::Bool, 32),
            Some(Op::TypeInt) if has_standard_size => scalar(
                if ty.word(3) == 0 { NumericType::Uint } else { NumericType::Int },
                ty.word(2),
            ),
            // A fourth word selects an encoding other than IEEE 754.
            Some(Op::TypeFloat) if has_standard_size && ty.words.len() == 3 => {
                scalar(NumericType::Float, ty.word(2))
            }
            // In memory, a device address is only its 64 bits.
            Some(Op::TypePointer) if !is_varying => Type::Vector(ScalarType::UINT, 2),
            Some(Op::TypeVector) if has_vector_length => match read_nested(ty.word(2))? {
                Type::Vector(scalar, 1) => Type::Vector(scalar, ty.word(3)),
                _ => return Err(InterfaceError::UnsupportedType(ty.name())),
            },
            Some(Op::TypeMatrix) if has_vector_length => {
                Type::Matrix(read_nested(ty.word(2))?.into(), ty.word(3))
            }
            Some(Op::TypeArray) => {
                let length = self.get_constant(ty.word(3)).filter(|&length| length > 0);
                let length = length.ok_or(InterfaceError::UnknownLength)?;
                Type::Array(read_nested(ty.word(2))?.into(), length)
            }
            Some(Op::TypeStruct) => {
                let read_member = |(index, &member)| {
                    let qualifiers = self.read_qualifiers(id, index);
                    Ok(Member { ty: read_nested(member)?, qualifiers })
                };
                let members = (0..).zip(ty.words.iter().skip(2)).map(read_member);
                Type::Struct {
                    members: members.collect::<Result<_, _>>()?,
                    is_block: self.find_decoration(id, Decoration::Block).is_some(),
                }
            }
            _ => return Err(InterfaceError::UnsupportedType(ty.name())),
        })
    }
}
