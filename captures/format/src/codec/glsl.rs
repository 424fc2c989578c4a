//! An OpenGL compile.

use capnp::struct_list;

use super::compile::{Load, read_driver, write_driver};
use super::{each, fill, key, set_texts, text, texts};
use crate::capture_capnp::glsl as schema;
use crate::{Blob, Glsl, Placement, Profile, Result};

/// Returns the blobs that it refers to.
pub(super) fn write(mut out: schema::Builder, glsl: &Glsl) -> Vec<Blob> {
    write_driver(out.reborrow().init_driver(), &glsl.driver);
    out.set_profile(match glsl.profile {
        Profile::Compatibility => schema::Profile::Compatibility,
        Profile::Core => schema::Profile::Core,
        Profile::Es => schema::Profile::Es,
    });
    out.set_links(glsl.links);
    out.set_separable(glsl.is_separable);
    out.set_feedback_mode(glsl.feedback_mode);
    out.set_executable(&glsl.executable);
    fill!(out.init_shaders, &glsl.shaders, |out, shader| {
        out.set_stage(shader.0);
        out.set_source(&shader.1.key().0);
    });
    write_placements(
        out.reborrow().init_attributes(glsl.attributes.len() as u32),
        &glsl.attributes,
    );
    write_placements(out.reborrow().init_outputs(glsl.outputs.len() as u32), &glsl.outputs);
    set_texts(
        out.init_feedback(glsl.feedback.len() as u32),
        glsl.feedback.iter().map(|name| &**name),
    );
    glsl.shaders.iter().map(|(_, source)| source.clone()).collect()
}

pub(super) fn read(glsl: schema::Reader, load: Load) -> Result<Glsl> {
    let placement = |own: schema::placement::Reader| {
        Ok(Placement {
            name: text(own.get_name())?,
            location: own.get_location(),
            index: own.get_index(),
        })
    };
    Ok(Glsl {
        driver: read_driver(glsl.get_driver()?)?,
        profile: match glsl.get_profile()? {
            schema::Profile::Compatibility => Profile::Compatibility,
            schema::Profile::Core => Profile::Core,
            schema::Profile::Es => Profile::Es,
        },
        shaders: each(glsl.get_shaders(), |shader| {
            Ok((shader.get_stage(), load(key(shader.get_source())?)?))
        })?,
        links: glsl.get_links(),
        is_separable: glsl.get_separable(),
        attributes: each(glsl.get_attributes(), placement)?,
        outputs: each(glsl.get_outputs(), placement)?,
        feedback: texts(glsl.get_feedback())?,
        feedback_mode: glsl.get_feedback_mode(),
        executable: text(glsl.get_executable())?,
    })
}

fn write_placements(
    mut list: struct_list::Builder<schema::placement::Owned>,
    placements: &[Placement],
) {
    for (at, placement) in (0..).zip(placements) {
        let mut out = list.reborrow().get(at);
        out.set_name(&placement.name);
        out.set_location(placement.location);
        out.set_index(placement.index);
    }
}
