//! An image that a dispatch leaves, as a PNG with its wrong texels marked.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};
use nirscope_eval::{EvalOptions, Execution, Picture, Writes};
use nirscope_format::{Argument, Bound};
use serde::Serialize;

use crate::Compilation;
use crate::values::EVALUATION_TIMEOUT;

#[derive(Serialize)]
pub struct Image {
    pub dispatch: String,
    pub set: u32,
    /// Or a kernel argument's position.
    pub binding: u32,
    pub width: u32,
    pub height: u32,
    /// How many texels differ.
    pub marked: usize,
    /// What they were held against, if anything.
    pub compared_with: Option<&'static str>,
    #[serde(skip)]
    pub png: Vec<u8>,
}

/// `3`, or `1:3` with a set.
pub fn parse_binding(text: &str) -> Result<[u32; 2], String> {
    let (set, binding) = text.split_once(':').unwrap_or(("0", text));
    set.parse()
        .and_then(|set| Ok([set, binding.parse()?]))
        .map_err(|_| "give a binding or an argument's position, as 3, or a set too, as 1:3".into())
}

impl Compilation {
    /// Without a set and binding, it is the first image that is wrong, or else the first that the
    /// dispatch changes.
    pub fn image(&self, wanted: Option<[u32; 2]>) -> Result<Image> {
        ensure!(!self.is_empty(), "there are no passes: {}", self.why_empty());
        let staged = self.staged(self.landing.step)?;
        let performance = &staged.performance;
        let resources = &staged.performance.dispatch.resources;
        let left = performance
            .left
            .as_ref()
            .with_context(|| format!("the driver did not get through {}", staged.name))?;
        let writes = Writes::of_results(resources, left);
        let expected = performance.expected.as_ref().map(|own| Writes::of_results(resources, own));
        let (first, tables) = (self.shader(staged.start)?, &self.timeline(staged.start).tables);
        let evaluated = Execution::new(
            &staged.environment,
            &first,
            tables,
            EvalOptions::with_timeout(EVALUATION_TIMEOUT),
        )
        .ok()
        .map(|reference| reference.compare_device(&writes, None).mismatches);
        let (wrong, compared_with) = match (evaluated, expected) {
            (Some(found), expected) if !found.is_empty() || expected.is_none() => (
                Vec::from_iter(found.iter().map(|own| (own.resource, own.offset))),
                Some("what the first NIR gives"),
            ),
            (_, Some(expected)) => {
                (writes.differing(&expected, resources).collect(), Some("the expected values"))
            }
            _ => (Vec::new(), None),
        };

        let is_wanted = |(_, argument): &(usize, &Argument)| {
            matches!(argument.bound, Bound::Image(_))
                && wanted.is_none_or(|wanted| wanted == [argument.set, argument.binding])
        };
        let dullness = |(_, argument): &(usize, &Argument)| {
            (
                wrong.iter().all(|&(resource, _)| resource != argument.resource),
                left.expected.iter().all(|own| own.resource != argument.resource),
            )
        };
        let chosen = performance
            .dispatch
            .arguments
            .iter()
            .enumerate()
            .filter(is_wanted)
            .min_by_key(dullness);
        let (position, argument) = chosen.with_context(|| {
            format!("{} has no image{}", staged.name, if wanted.is_some() { " there" } else { "" })
        })?;
        let differs = |bytes: Range<usize>| {
            wrong
                .get(wrong.partition_point(|&byte| byte < (argument.resource, bytes.start)))
                .is_some_and(|&byte| byte < (argument.resource, bytes.end))
        };
        let Picture { width, height, rgb, marked } = Picture::new(
            &staged.compile,
            &performance.dispatch,
            position,
            &writes.bytes(resources, argument.resource),
            &differs,
        )?;

        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&rgb)?;
        Ok(Image {
            dispatch: staged.name.clone(),
            set: argument.set,
            binding: argument.binding,
            width,
            height,
            marked,
            compared_with,
            png,
        })
    }
}

impl Image {
    /// It replaces only an earlier PNG.
    pub fn save(&self, path: &std::path::Path) -> Result<()> {
        let mut start = Vec::new();
        if let Ok(existing) = std::fs::File::open(path) {
            std::io::Read::read_to_end(&mut std::io::Read::take(existing, 8), &mut start)?;
        }
        ensure!(
            self.png.starts_with(&start),
            "{} exists and is not a PNG, so it is left as it is",
            path.display()
        );
        // The image is the application's data.
        let file =
            std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(&self.png))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn summary(&self) -> String {
        let comparison = self.compared_with.map_or("not compared with anything".into(), |other| {
            format!("{} differ from {other}, and are magenta", self.marked)
        });
        format!(
            "set {}, binding {} as {} left it: {}x{} texels; {comparison}",
            self.set, self.binding, self.dispatch, self.width, self.height
        )
    }
}
