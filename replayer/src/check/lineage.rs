//! The snapshots that a kernel went through, from the translator to the back end, across the
//! driver's copies of it.

use std::sync::Arc;

use nirscope_diagnosis::Moment;
use nirscope_format::{Compile, Timeline};
use nirscope_nir::Shader;

use crate::supervisor::Followed;

/// Each step that changed the IR, as a position among the compile's shaders and a step of that.
pub struct Lineage<'a> {
    shaders: &'a [Followed],
    steps: Vec<(usize, usize)>,
}

impl<'a> Lineage<'a> {
    /// One for each variant that the driver made of a kernel, the latest first.
    pub fn all(shaders: &'a [Followed], compile: &Compile, kernel: &str) -> Vec<Self> {
        let is_own = |&position: &usize| {
            let timeline = &shaders[position].timeline;
            let is_named = if let Compile::Program(_) = compile {
                timeline.name.as_deref() == Some(kernel)
            } else {
                timeline.compile.is_some()
            };
            is_named && !timeline.internal && !timeline.steps.is_empty()
        };
        let mut own = Vec::from_iter((0..shaders.len()).filter(is_own));
        if let Compile::Pipeline(_) = compile {
            // A script's other pipelines were compiled first.
            let translation =
                |position: usize| shaders[position].translated.as_ref().map(Arc::as_ptr);
            let latest = own.iter().rev().find_map(|&position| translation(position));
            own.drain(
                ..own.iter().position(|&position| translation(position) == latest).unwrap_or(0),
            );
        }

        let (mut lineages, mut is_continued) = (Vec::<Self>::new(), vec![false; own.len()]);
        for (count, &position) in own.iter().enumerate() {
            let timeline = &shaders[position].timeline;
            let earlier = Vec::from_iter(own[..count].iter().map(|&each| &shaders[each].timeline));
            let origin = timeline
                .shader(timeline.steps[0].snapshot)
                .ok()
                .and_then(|start| Timeline::origin(&start, &earlier));
            let mut steps = Vec::new();
            if let Some(origin) = origin {
                steps.extend(
                    lineages[origin.timeline]
                        .steps
                        .iter()
                        .take_while(|&&each| each <= (own[origin.timeline], origin.step)),
                );
                is_continued[origin.timeline] |=
                    steps.len() == lineages[origin.timeline].steps.len();
            }
            let state = |step: usize| timeline.snapshots[timeline.steps[step].snapshot].state;
            let is_new = |&step: &usize| {
                if step == 0 {
                    origin.is_none_or(|origin| !origin.is_exact)
                } else {
                    state(step) != state(step - 1)
                }
            };
            steps.extend((0..timeline.steps.len()).filter(is_new).map(|step| (position, step)));
            lineages.push(Self { shaders, steps });
        }
        lineages
            .into_iter()
            .zip(is_continued)
            .rev()
            .filter(|(_, is_continued)| !is_continued)
            .map(|(lineage, _)| lineage)
            .collect()
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Its position among the compile's shaders.
    pub fn owner(&self, snapshot: usize) -> usize {
        self.steps[snapshot].0
    }

    pub fn moment(&self, snapshot: usize) -> Moment<'a> {
        let (owner, step) = self.steps[snapshot];
        Moment { timeline: &self.shaders[owner].timeline, step }
    }

    pub fn shader(&self, snapshot: usize) -> Option<Shader> {
        let Moment { timeline, step } = self.moment(snapshot);
        timeline.shader(timeline.steps[step].snapshot).ok()
    }

    pub fn after(&self, pass: &str) -> Option<Shader> {
        self.shader((0..self.len()).find(|&snapshot| self.moment(snapshot).pass() == pass)?)
    }
}
