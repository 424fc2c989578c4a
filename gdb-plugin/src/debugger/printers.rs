//! One line for each of Mesa's objects, for the debugger's own `print` and backtraces.

use anyhow::{Context, Result, ensure};
use nirscope_diagnosis::{counted, shader_title};
use nirscope_mesa::{Memory, Object, Vtn};
use nirscope_nir::print::Printer;
use nirscope_nir::{Rule, Site};
use nirscope_views::{Text, Tone};

use super::inferior::Driver;
use super::{Host, Session};

pub fn knows(ty: &str, is_pointer: bool) -> bool {
    match Object::of(ty) {
        Some(Object::Shader | Object::Function | Object::Body) => is_pointer,
        Some(Object::Flow) => is_pointer || ty == "nir_block",
        Some(_) => true,
        None => ty == "glsl_type" || Vtn::TYPES.contains(&ty),
    }
}

/// A backtrace asks for many, so this does not unwind the stack.
pub fn describe(session: &mut Session, host: &Host, ty: &str, address: u64) -> Result<Text> {
    let memory = host.memory();
    let driver = session.drivers.among(&memory, host.modules()?, None)?;
    if let Some(object) = Object::of(ty) {
        return line(&memory, &driver, object, address);
    }
    if ty == "glsl_type" {
        return Ok(Text::plain(
            driver.nir.glsl_type(&memory, address).with_context(|| not_nir(address))?.name,
        ));
    }
    let told = driver
        .vtn
        .as_ref()
        .and_then(|vtn| vtn.tell(&driver.nir, &memory, ty, address))
        .with_context(|| not_nir(address))?;
    let def = told.def.and_then(|def| line(&memory, &driver, Object::Def, def).ok());
    Ok(def.iter().fold(Text::plain(told.text), |text, def| text.then(Tone::Plain, ", ").join(def)))
}

pub fn line(memory: &impl Memory, driver: &Driver, object: Object, address: u64) -> Result<Text> {
    let located =
        driver.nir.locate(memory, object, address, || None).with_context(|| not_nir(address))?;
    let (shader, site) = (&located.shader, located.site);
    ensure!(
        !shader
            .defects
            .iter()
            .any(|defect| defect.rule == Rule::CorruptMemory && defect.site == site),
        not_nir(address)
    );
    Ok(Text::plain(match site {
        Site::Shader => format!(
            "{}, {}",
            shader_title(&shader.stage, shader.title()),
            counted(shader.instruction_count(), "instruction")
        ),
        Site::Function(function) => shader[function].name.clone(),
        site => {
            Printer { shader, tables: &driver.tables }.line(site).text.trim_end_matches(" {").into()
        }
    }))
}

pub fn not_nir(address: u64) -> String {
    if address == 0 {
        "it is a null pointer".into()
    } else {
        format!("what lies at {address:#x} is not what its type says; the pointer is wild or stale")
    }
}
