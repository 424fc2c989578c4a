//! Ray tracing stages. Drivers inline these into each other, so their payloads are an interface.

use rspirv::spirv::{BuiltIn, Capability, ExecutionModel as Model, MemoryAccess, Op, StorageClass};

use super::builder::Builder;
use super::hash::{Access, HashBuilder};
use crate::{NumericType, Qualifiers, ScalarType, Type, Variable};

#[derive(Clone, Copy)]
pub enum RayTracingStage<'a> {
    /// Traces a ray for each payload type and calls a shader for each callable data type.
    RayGeneration {
        payloads: &'a [Type],
        callable_data: &'a [Type],
    },
    Miss {
        payload: &'a Type,
    },
    Callable {
        data: &'a Type,
    },
    ClosestHit {
        payload: &'a Type,
        attributes: Option<&'a Type>,
    },
    Intersection {
        attributes: &'a Type,
    },
}

impl RayTracingStage<'_> {
    pub fn model(self) -> Model {
        match self {
            Self::RayGeneration { .. } => Model::RayGenerationKHR,
            Self::Miss { .. } => Model::MissKHR,
            Self::Callable { .. } => Model::CallableKHR,
            Self::ClosestHit { .. } => Model::ClosestHitKHR,
            Self::Intersection { .. } => Model::IntersectionKHR,
        }
    }

    pub fn generate(self) -> Vec<u32> {
        let mut hash = HashBuilder::new(Builder::new(self.model()));
        hash.absorb_built_in(BuiltIn::LaunchIdKHR, ScalarType::UINT, 3);
        match self {
            Self::RayGeneration { payloads, callable_data } => {
                payloads.iter().for_each(|payload| emit_trace(&mut hash, payload));
                for data in callable_data {
                    let access = declare(&mut hash, data, StorageClass::CallableDataKHR);
                    hash.fill(&access, data);
                    let index = hash.next_word();
                    hash.builder.emit(Op::ExecuteCallableKHR, &[index, access.variable]);
                    hash.absorb(&access, data);
                }
                emit_result_store(&mut hash);
            }
            Self::Miss { payload } => {
                emit_update(&mut hash, payload, StorageClass::IncomingRayPayloadKHR)
            }
            Self::Callable { data } => {
                emit_update(&mut hash, data, StorageClass::IncomingCallableDataKHR)
            }
            Self::ClosestHit { payload, attributes } => {
                hash.absorb_built_in(BuiltIn::RayTmaxKHR, ScalarType::FLOAT, 1);
                hash.absorb_built_in(BuiltIn::HitKindKHR, ScalarType::UINT, 1);
                if let Some(attributes) = attributes {
                    let access = declare(&mut hash, attributes, StorageClass::HitAttributeKHR);
                    hash.absorb(&access, attributes);
                }
                emit_update(&mut hash, payload, StorageClass::IncomingRayPayloadKHR);
            }
            Self::Intersection { attributes } => {
                let access = declare(&mut hash, attributes, StorageClass::HitAttributeKHR);
                hash.fill(&access, attributes);
                let boolean = ScalarType { numeric: NumericType::Bool, bit_size: 32 };
                let ty = hash.builder.declare_vector(boolean, 1);
                let operands = [hash.next_vector(ScalarType::FLOAT, 1), hash.next_index(128)];
                hash.builder.emit_value(Op::ReportIntersectionKHR, ty, &operands);
            }
        }
        hash.builder.emit(Op::Return, &[]);
        hash.builder.finish()
    }
}

fn declare(hash: &mut HashBuilder, ty: &Type, class: StorageClass) -> Access {
    let variable =
        Variable { ty: ty.clone(), qualifiers: Qualifiers::default(), vertex_count: None };
    hash.declare(&variable, class)
}

fn emit_update(hash: &mut HashBuilder, ty: &Type, class: StorageClass) {
    let access = declare(hash, ty, class);
    hash.absorb(&access, ty);
    hash.fill(&access, ty);
}

fn emit_trace(hash: &mut HashBuilder, payload: &Type) {
    let access = declare(hash, payload, StorageClass::RayPayloadKHR);
    hash.fill(&access, payload);
    let ty = hash.builder.declare_plain_type(Op::TypeAccelerationStructureKHR, &[]);
    let address = hash.next_vector(ScalarType::UINT, 2);
    let mut operands =
        vec![hash.builder.emit_value(Op::ConvertUToAccelerationStructureKHR, ty, &[address])];
    // Ray flags, cull mask, table offset, table stride and miss index.
    operands.extend((0..5).map(|_| hash.next_word()));
    // Origin, minimum distance, direction and maximum distance.
    operands.extend([3, 1, 3, 1].map(|count| hash.next_vector(ScalarType::FLOAT, count)));
    operands.push(access.variable);
    hash.builder.emit(Op::TraceRayKHR, &operands);
    hash.absorb(&access, payload);
}

/// Stores the hash through a device address, which needs no descriptor in the pipeline's layout.
fn emit_result_store(hash: &mut HashBuilder) {
    hash.builder.add_capability(Capability::PhysicalStorageBufferAddresses);
    let word = Type::Vector(ScalarType::UINT, 1);
    let ty = hash.builder.declare_pointer(&word, StorageClass::PhysicalStorageBuffer);
    let address = hash.next_vector(ScalarType::UINT, 2);
    let (pointer, value) = (hash.builder.emit_value(Op::Bitcast, ty, &[address]), hash.next_word());
    hash.builder.emit(Op::Store, &[pointer, value, MemoryAccess::ALIGNED.bits(), 4]);
}
