//! Chooses the graphics stages to generate.

use ash::vk;
use nirscope_format::{Pipeline, Stage};
use nirscope_spirv::{
    BuiltIn, ExecutionMode, ExecutionModel as Model, GraphicsStage, Reflection, StorageClass,
    Variable, stage_bit,
};

use super::{CompletionError, create_stage, state};

const STAGE_ORDER: [Model; 7] = [
    Model::Vertex,
    Model::TessellationControl,
    Model::TessellationEvaluation,
    Model::Geometry,
    Model::TaskEXT,
    Model::MeshEXT,
    Model::Fragment,
];

/// The stages that the input supplies.
#[derive(Clone, Copy)]
pub struct GivenStages<'a>(pub &'a [Reflection<'a>]);

impl<'a> GivenStages<'a> {
    pub fn find(self, model: Model) -> Option<&'a Reflection<'a>> {
        self.0.iter().find(|stage| stage_bit(stage.model) == stage_bit(model))
    }

    pub fn has(self, model: Model) -> bool {
        self.find(model).is_some()
    }

    pub fn has_tessellation(self) -> bool {
        self.has(Model::TessellationControl) || self.has(Model::TessellationEvaluation)
    }

    /// Empty if the stage is not given.
    pub fn collect_variables(
        self,
        model: Model,
        class: StorageClass,
    ) -> Result<Vec<Variable>, CompletionError> {
        Ok(self.find(model).map_or(Ok(Vec::new()), |stage| stage.collect_variables(class))?)
    }

    /// Whether points are rasterized. Drivers remove point sizes and coordinates otherwise.
    pub fn has_points(self) -> bool {
        if self.has_tessellation() {
            return self.0.iter().any(|stage| stage.has_mode(ExecutionMode::PointMode));
        }
        match (self.find(Model::Vertex), self.find(Model::Fragment)) {
            (Some(vertex), _) => vertex.accesses(StorageClass::Output, BuiltIn::PointSize),
            (None, Some(fragment)) => fragment.accesses(StorageClass::Input, BuiltIn::PointCoord),
            (None, None) => false,
        }
    }

    /// The given stages and those that Vulkan requires with them, in pipeline order.
    fn list_required(self) -> Result<Vec<Model>, CompletionError> {
        let fragment_inputs = self.collect_variables(Model::Fragment, StorageClass::Input)?;
        let has_mesh = self.has(Model::TaskEXT)
            || self.has(Model::MeshEXT)
            || self.0.len() == 1 && fragment_inputs.iter().any(Variable::is_per_primitive);
        let payloads =
            self.collect_variables(Model::MeshEXT, StorageClass::TaskPayloadWorkgroupEXT)?;
        let is_required = |&model: &Model| match model {
            _ if self.has(model) => true,
            Model::Vertex => !has_mesh,
            Model::TessellationControl | Model::TessellationEvaluation => self.has_tessellation(),
            Model::TaskEXT => !payloads.is_empty(),
            Model::MeshEXT => has_mesh,
            _ => false,
        };
        Ok(STAGE_ORDER.into_iter().filter(is_required).collect())
    }

    /// Generates each of `models` that is not given. `linked` holds the stages to match.
    fn generate_missing(
        self,
        models: &[Model],
        linked: Self,
    ) -> Result<Vec<Stage>, CompletionError> {
        let last_before_rasterizer = models.iter().rposition(|&model| model != Model::Fragment);
        let missing = models.iter().enumerate().filter(|(_, model)| !self.has(**model));
        let generate = |(index, &model): (usize, &Model)| {
            let stage = GraphicsStage {
                model,
                previous: models[..index].last().and_then(|&model| linked.find(model)),
                next: models.get(index + 1).and_then(|&model| linked.find(model)),
                feeds_rasterizer: Some(index) == last_before_rasterizer,
                has_points: model != Model::MeshEXT && self.has_points(),
            };
            create_stage(model, &stage.generate()?)
        };
        missing.map(generate).collect()
    }
}

pub fn complete(pipeline: &mut Pipeline, stages: &[Reflection]) -> Result<(), CompletionError> {
    let given = GivenStages(stages);
    if stages.iter().any(|stage| stage.model == Model::TaskNV) && !given.has(Model::MeshNV) {
        return Err(CompletionError::NvTaskShader);
    }
    let mut models = given.list_required()?;
    // Without a fragment stage that reads them, the code that computes these outputs is dead.
    if let Some(&last) = models.last().filter(|&&last| last != Model::Fragment) {
        let needs_consumer = |output: &Variable| {
            !output.is_built_in() || output.accessed_built_ins().contains(&BuiltIn::PrimitiveId)
        };
        let outputs = given.collect_variables(last, StorageClass::Output)?;
        models.extend(outputs.iter().any(needs_consumer).then_some(Model::Fragment));
    }
    pipeline.stages.extend(given.generate_missing(&models, given)?);
    state::add_state(pipeline, given, &models)
}

/// Shader objects compile alone, but a draw needs the stages before rasterization.
pub fn complete_objects(
    pipeline: &mut Pipeline,
    stages: &[Reflection],
) -> Result<(), CompletionError> {
    let given = GivenStages(stages);
    let link_flag = vk::ShaderCreateFlagsEXT::LINK_STAGE.as_raw();
    let flags = pipeline.stages.iter().fold(0, |flags, stage| flags | stage.flags & link_flag);
    let models = given.list_required()?;
    // The tessellation stages share execution modes even if they are not linked.
    let linked = if flags != 0 || given.has_tessellation() { given } else { GivenStages(&[]) };
    for stage in given.generate_missing(&models, linked)? {
        let mut later = models.iter().map(|&model| stage_bit(model));
        let next_stages = later.by_ref().find(|&bit| bit == stage.stage).and(later.next());
        pipeline.stages.push(Stage { flags, next_stages: next_stages.unwrap_or(0), ..stage });
    }
    Ok(())
}
