//! Vertex, tessellation, task, mesh and fragment stages.

use rspirv::spirv::{
    BuiltIn, Decoration, ExecutionMode as Mode, ExecutionModel as Model, Op, StorageClass,
};

use super::builder::Builder;
use super::hash::HashBuilder;
use crate::{InterfaceError, NumericType, Qualifiers, Reflection, ScalarType, Type, Variable};

/// The least `maxTessellationPatchSize` that Vulkan allows.
pub const MAX_PATCH_SIZE: u32 = 32;
/// A generated mesh stage has this many invocations, vertices and primitives.
const MESH_SIZE: u32 = 4;

/// One of each group must be declared by a tessellation stage. The first is the default:
/// only quads use every tessellation level.
const TESSELLATION_MODES: [&[Mode]; 3] = [
    &[Mode::Quads, Mode::Triangles, Mode::Isolines],
    &[Mode::SpacingEqual, Mode::SpacingFractionalEven, Mode::SpacingFractionalOdd],
    &[Mode::VertexOrderCw, Mode::VertexOrderCcw],
];

pub struct GraphicsStage<'a> {
    pub model: Model,
    /// The adjacent stages, unless they are absent or generated too.
    pub previous: Option<&'a Reflection<'a>>,
    pub next: Option<&'a Reflection<'a>>,
    /// It is the last stage before rasterization.
    pub feeds_rasterizer: bool,
    /// The rasterizer receives points, which need a size.
    pub has_points: bool,
}

impl GraphicsStage<'_> {
    pub fn generate(&self) -> Result<Vec<u32>, InterfaceError> {
        let mut hash = HashBuilder::new(Builder::new(self.model));
        self.add_modes(&mut hash.builder);
        let invocation = self.absorb_system_values(&mut hash);
        for input in self.collect_inputs()? {
            let mut access = hash.declare(&input, StorageClass::Input);
            if self.model == Model::Fragment && needs_flat(&input) {
                hash.builder.decorate(access.variable, Decoration::Flat);
            }
            if input.vertex_count.is_some() {
                access = access.select(hash.next_index(self.get_patch_size()));
            }
            hash.absorb(&access, &input.ty);
        }
        let class = StorageClass::TaskPayloadWorkgroupEXT;
        let payload = self.find_task_payload()?.map(|each| (hash.declare(&each, class), each.ty));
        if self.model == Model::TaskEXT {
            payload.iter().for_each(|(access, ty)| hash.fill(access, ty));
            let mut operands = Vec::from_iter((0..3).map(|_| hash.next_index(4)));
            operands.extend(payload.map(|(access, _)| access.variable));
            hash.builder.emit(Op::EmitMeshTasksEXT, &operands);
            return Ok(hash.builder.finish());
        }
        payload.iter().for_each(|(access, ty)| hash.absorb(access, ty));
        if self.model == Model::MeshEXT {
            emit_mesh_topology(&mut hash, invocation);
        }
        for output in self.collect_outputs()? {
            let mut access = hash.declare(&output, StorageClass::Output);
            if output.vertex_count.is_some() {
                access = access.select(invocation);
            }
            hash.fill(&access, &output.ty);
        }
        hash.builder.emit(Op::Return, &[]);
        Ok(hash.builder.finish())
    }

    /// The other tessellation stage, for a tessellation stage.
    fn find_partner(&self) -> Option<&Reflection<'_>> {
        if self.model == Model::TessellationControl { self.next } else { self.previous }
    }

    fn get_patch_size(&self) -> u32 {
        let declared = self.find_partner().and_then(|it| it.find_mode_value(Mode::OutputVertices));
        declared.unwrap_or(MAX_PATCH_SIZE)
    }

    fn add_modes(&self, builder: &mut Builder) {
        match self.model {
            Model::TessellationControl | Model::TessellationEvaluation => {
                // Where both stages declare a mode they must agree.
                let is_declared = |&&mode: &&Mode| {
                    self.find_partner().is_some_and(|partner| partner.has_mode(mode))
                };
                for group in TESSELLATION_MODES {
                    builder.add_mode(*group.iter().find(is_declared).unwrap_or(&group[0]), &[]);
                }
                builder.add_mode(Mode::OutputVertices, &[self.get_patch_size()]);
            }
            Model::TaskEXT => builder.add_mode(Mode::LocalSize, &[1; 3]),
            Model::MeshEXT => {
                builder.add_mode(Mode::LocalSize, &[MESH_SIZE, 1, 1]);
                builder.add_mode(Mode::OutputVertices, &[MESH_SIZE]);
                builder.add_mode(Mode::OutputPrimitivesEXT, &[MESH_SIZE]);
                builder.add_mode(Mode::OutputTrianglesEXT, &[]);
            }
            Model::Fragment => builder.add_mode(Mode::OriginUpperLeft, &[]),
            _ => {}
        }
    }

    /// Returns the value that indexes the stage's arrayed outputs, if it can have any.
    fn absorb_system_values(&self, hash: &mut HashBuilder) -> u32 {
        let (uint, float) = (ScalarType::UINT, ScalarType::FLOAT);
        match self.model {
            Model::TessellationControl => {
                hash.absorb_built_in(BuiltIn::PrimitiveId, uint, 1);
                hash.absorb_built_in(BuiltIn::InvocationId, uint, 1)
            }
            Model::TessellationEvaluation => hash.absorb_built_in(BuiltIn::TessCoord, float, 3),
            Model::TaskEXT | Model::MeshEXT => {
                hash.absorb_built_in(BuiltIn::WorkgroupId, uint, 3);
                hash.absorb_built_in(BuiltIn::LocalInvocationIndex, uint, 1)
            }
            Model::Fragment => hash.absorb_built_in(BuiltIn::FragCoord, float, 4),
            _ => hash.absorb_built_in(BuiltIn::VertexIndex, uint, 1),
        }
    }

    fn find_task_payload(&self) -> Result<Option<Variable>, InterfaceError> {
        let partner = match self.model {
            Model::TaskEXT => self.next,
            Model::MeshEXT => self.previous.filter(|task| task.passes_task_payload()),
            _ => None,
        };
        Ok(collect(partner, StorageClass::TaskPayloadWorkgroupEXT)?.pop())
    }

    fn collect_inputs(&self) -> Result<Vec<Variable>, InterfaceError> {
        let is_fragment = self.model == Model::Fragment;
        let mut inputs = collect(self.previous, StorageClass::Output)?;
        inputs.retain(|output| output.qualifiers.stream == 0 && !output.qualifiers.is_unused);
        // Fixed functions consume the other built-ins.
        let has_primitive_id =
            inputs.iter().any(|each| each.accessed_built_ins().contains(&BuiltIn::PrimitiveId));
        inputs.retain(|output| match is_fragment {
            true => !output.is_built_in(),
            false => is_passed_between_stages(output),
        });
        if is_fragment && has_primitive_id {
            inputs
                .push(Variable::built_in(BuiltIn::PrimitiveId, Type::Vector(ScalarType::UINT, 1)));
        }
        for input in &mut inputs {
            input.vertex_count = (!is_fragment && input.is_per_vertex()).then_some(MAX_PATCH_SIZE);
        }
        Ok(inputs)
    }

    fn collect_outputs(&self) -> Result<Vec<Variable>, InterfaceError> {
        let float = |count| Type::Vector(ScalarType::FLOAT, count);
        if self.model == Model::Fragment {
            let qualifiers = Qualifiers { location: Some(0), ..Qualifiers::default() };
            return Ok(vec![Variable { ty: float(4), qualifiers, vertex_count: None }]);
        }
        let is_mesh = self.model == Model::MeshEXT;
        let mut outputs = collect(self.next, StorageClass::Input)?;
        outputs.retain(|input| match input.qualifiers.built_in {
            _ if input.qualifiers.is_unused => false,
            Some(BuiltIn::Layer | BuiltIn::ViewportIndex) => self.feeds_rasterizer,
            Some(BuiltIn::PrimitiveId) => is_mesh,
            Some(BuiltIn::TessLevelOuter | BuiltIn::TessLevelInner) => false,
            _ => is_passed_between_stages(input),
        });
        if self.feeds_rasterizer {
            outputs.push(Variable::built_in(BuiltIn::Position, float(4)));
            outputs
                .extend(self.has_points.then(|| Variable::built_in(BuiltIn::PointSize, float(1))));
        }
        if self.model == Model::TessellationControl {
            for (built_in, length) in [(BuiltIn::TessLevelOuter, 4), (BuiltIn::TessLevelInner, 2)] {
                let mut levels = Variable::built_in(built_in, Type::Array(float(1).into(), length));
                levels.qualifiers.is_patch = true;
                outputs.push(levels);
            }
        }
        for output in &mut outputs {
            output.vertex_count = match self.model {
                Model::MeshEXT => Some(MESH_SIZE),
                Model::TessellationControl if output.is_per_vertex() => Some(self.get_patch_size()),
                _ => None,
            };
            output.qualifiers.is_per_primitive |= is_mesh && !output.is_per_vertex();
        }
        Ok(outputs)
    }
}

fn collect(
    stage: Option<&Reflection>,
    class: StorageClass,
) -> Result<Vec<Variable>, InterfaceError> {
    stage.map_or(Ok(Vec::new()), |stage| stage.collect_variables(class))
}

/// False for the built-ins that come from fixed functions.
fn is_passed_between_stages(variable: &Variable) -> bool {
    use BuiltIn::{
        ClipDistance, CullDistance, PointSize, Position, TessLevelInner, TessLevelOuter,
    };
    variable.qualifiers.built_in.is_none_or(|built_in| {
        matches!(
            built_in,
            Position | PointSize | ClipDistance | CullDistance | TessLevelOuter | TessLevelInner
        )
    })
}

/// Integers and doubles cannot be interpolated.
fn needs_flat(input: &Variable) -> bool {
    let mut scalars = input.collect_slots().into_iter().map(|slot| slot.scalar);
    input.is_built_in()
        || scalars.any(|scalar| scalar.numeric != NumericType::Float || scalar.bit_size == 64)
}

fn emit_mesh_topology(hash: &mut HashBuilder, invocation: u32) {
    let count = hash.builder.declare_constant(MESH_SIZE);
    hash.builder.emit(Op::SetMeshOutputsEXT, &[count, count]);
    let triangles = Variable {
        vertex_count: Some(MESH_SIZE),
        ..Variable::built_in(
            BuiltIn::PrimitiveTriangleIndicesEXT,
            Type::Vector(ScalarType::UINT, 3),
        )
    };
    let access = hash.declare(&triangles, StorageClass::Output).select(invocation);
    let indices = [(); 3].map(|()| hash.next_index(MESH_SIZE));
    let ty = hash.builder.declare_vector(ScalarType::UINT, 3);
    let triangle = hash.builder.emit_value(Op::CompositeConstruct, ty, &indices);
    let pointer = hash.emit_pointer(&access, ScalarType::UINT, 3);
    hash.builder.emit(Op::Store, &[pointer, triangle]);
}
