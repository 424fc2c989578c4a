//! The commands that show IR: `print`, `def`, `uses`, `verify`, `diff` and `spirv`.

use anyhow::{Context, Result, bail};
use nirscope_diagnosis::{counted, points};
use nirscope_evidence::Cause;
use nirscope_format::StepKind;
use nirscope_mesa::{Located, Memory, Object};
use nirscope_nir::{FunctionId, Rule, Site, Value, Verifier};
use nirscope_views::{Code, Entry, Operand, Spirv, Text, Tone};

use super::inferior::{Driver, Inferior};
use super::{Host, Session, printers};

const MAX_FINDINGS: usize = 20;

/// A shader that has been read, and the part of it that was asked for.
struct Subject {
    code: Code,
    site: Site,
    located: Located,
}

impl Session {
    pub fn print(&mut self, host: &Host, arguments: &str) -> Result<Vec<Text>> {
        if !is_value_name(arguments)
            && let Ok((ty, address)) =
                Inferior::new(host, &host.memory())?.evaluate(host, arguments)
            && Object::of(&ty).is_none()
            && printers::knows(&ty, true)
        {
            return Ok(vec![printers::describe(self, host, &ty, address)?]);
        }
        let Subject { code, site, .. } = self.subject(host, arguments)?;
        let rows = code.rows_of(site);
        let lines =
            if rows.is_empty() { vec![code.text(site)] } else { code.lines(rows).collect() };
        // What could not be read is missing from the text, which must not pass for whole.
        let is_within = |defect: Site| {
            matches!(site, Site::Shader)
                || defect == site
                || matches!(site, Site::Function(own) if defect.function() == Some(own))
        };
        let defects = code
            .shader
            .defects
            .iter()
            .filter(|defect| defect.rule == Rule::CorruptMemory && is_within(defect.site));
        Ok(lines
            .into_iter()
            .chain(defects.take(MAX_FINDINGS).map(|defect| Text::new(Tone::Fault, &defect.message)))
            .collect())
    }

    pub fn inspect(&mut self, host: &Host, arguments: &str, with_uses: bool) -> Result<Vec<Text>> {
        let Subject { code, site, located } = self.subject(host, arguments)?;
        let value = site.value().filter(|&value| code.shader.instr(value).def.is_some());
        let value = value.with_context(|| format!("{arguments} is not a value"))?;
        let inspection = code.inspect(value, if with_uses { usize::MAX } else { MAX_FINDINGS / 2 });
        let operands = if with_uses { Vec::new() } else { Operand::entries(&code.operands(site)) };
        let remembered = located.def(value).and_then(|def| host.remember(def).ok().map(|()| def));
        let remembered =
            remembered.map(|def| Text::new(Tone::Dim, format!("$nir = (nir_def *) {def:#x}")));
        Ok(texts([inspection.heading(), operands, inspection.usages()].concat())
            .chain(remembered)
            .collect())
    }

    pub fn value_names(&mut self, host: &Host) -> Result<Vec<String>> {
        let shader = self.subject(host, "")?.code.shader;
        Ok(shader
            .values()
            .filter(|&value| shader.instr(value).def.is_some())
            .map(|value| shader.value_name(value))
            .collect())
    }

    pub fn verify(&mut self, host: &Host) -> Result<Vec<Text>> {
        let mut code = self.subject(host, "")?.code;
        let mut findings = Verifier::new(&code.tables).verify(&code.shader);
        // A pass says what metadata it has spoiled only when it ends.
        let is_validating = Inferior::compiling(host, &host.memory())?
            .thread
            .frames()
            .iter()
            .any(|frame| frame.function == "nir_validate_shader");
        findings.retain(|finding| is_validating || finding.rule != Rule::Metadata);
        let mut lines = Vec::new();
        for finding in findings.iter().take(MAX_FINDINGS) {
            lines.push(
                Text::new(Tone::Fault, format!("error[{}]", finding.rule.name()))
                    .then(Tone::Strong, format!(": {}", finding.message)),
            );
            code.mark(points(code.printer(), std::slice::from_ref(finding)));
            let mut rows =
                Vec::from_iter(code.points.iter().filter_map(|point| code.row_of(point.site())));
            rows.sort_unstable();
            rows.dedup();
            lines.extend(
                rows.into_iter()
                    .flat_map(|row| code.lines(row..row + 1))
                    .map(|line| Text::new(Tone::Hint, "  |  ").join(&line)),
            );
        }
        let size = counted(code.shader.instruction_count(), "instruction");
        lines.push(Text::plain(match findings.len() {
            0 => format!("No rule is broken in {size}."),
            count if is_validating => format!("{} in {size}.", counted(count, "finding")),
            count => format!(
                "{} in {size}. A pass that is still running may yet mend that.",
                counted(count, "finding")
            ),
        }));
        Ok(lines)
    }

    pub fn diff(&mut self, host: &Host) -> Result<Vec<Text>> {
        let memory = host.memory();
        let inferior = Inferior::compiling(host, &memory)?;
        let driver = inferior.driver(&mut self.drivers)?;
        let address = self.find_shader(host, &inferior, &driver)?;
        let followed = self.following.shader(&driver, &memory, address);
        followed.catch_up(&driver, &memory)?;
        let (step, diff) = followed.last_diff()?;
        let agent =
            if step.kind == StepKind::Between { "Since the stop before" } else { &step.pass };
        let heading =
            Text::new(Tone::Strong, agent).then(Tone::Plain, format!(": {}", diff.summary()));
        Ok([heading]
            .into_iter()
            .chain(if diff.is_empty() { Vec::new() } else { diff.lines(None) })
            .collect())
    }

    pub fn spirv(&mut self, host: &Host, id: Option<&str>) -> Result<Vec<Text>> {
        let memory = host.memory();
        let inferior = Inferior::compiling(host, &memory)?;
        let driver = inferior.driver(&mut self.drivers)?;
        let spirv = match inferior.thread.examine(Cause::Paused, None).translator {
            Some(translator) => Spirv::new(&translator.words, None, translator.offset),
            None => {
                let module = inferior
                    .shader(&driver)
                    .and_then(|shader| self.following.module(&driver, &memory, shader));
                let module = module.context(
                    "the translator is not running; after any `nir break`, modules are kept as \
                     they go in",
                )?;
                Spirv::new(&nirscope_spirv::words(module.bytes()), None, None)
            }
        };
        let position = match id {
            Some(id) => spirv.find(id).with_context(|| format!("the module has no id {id}"))?,
            None => spirv.marked.context("no instruction is being translated; give an id")?,
        };
        let def = spirv.id(position).and_then(|id| inferior.thread.translation(id));
        let translated =
            def.and_then(|def| printers::line(&memory, &driver, Object::Def, def).ok());
        Ok(texts(spirv.inspect(position))
            .chain(translated.map(|line| Text::new(Tone::Dim, "nir  ").join(&line)))
            .collect())
    }

    pub fn find_shader(
        &self,
        host: &Host,
        inferior: &Inferior<impl Memory>,
        driver: &Driver,
    ) -> Result<u64> {
        self.current_shader(host, inferior, driver).context(
            "no frame has a shader in sight; `nir print EXPRESSION` takes a pointer to any part \
             of one",
        )
    }

    /// Nothing, `%5 [FUNCTION]`, an expression, or the name of one of the shader's functions.
    fn subject(&mut self, host: &Host, arguments: &str) -> Result<Subject> {
        let memory = host.memory();
        let inferior = Inferior::compiling(host, &memory)?;
        let driver = inferior.driver(&mut self.drivers)?;
        let read = |object, address| {
            let mut located = inferior
                .locate(&driver, object, address)
                .with_context(|| printers::not_nir(address))?;
            let code = Code::new(std::mem::take(&mut located.shader), driver.tables.clone());
            anyhow::Ok(Subject { code, site: located.site, located })
        };
        let whole = || read(Object::Shader, self.find_shader(host, &inferior, &driver)?);
        if arguments.is_empty() {
            return whole();
        }
        if is_value_name(arguments) {
            let (name, function) = arguments
                .split_once(' ')
                .map_or((arguments, None), |(name, function)| (name, Some(function.trim())));
            let subject = whole()?;
            let is_ambiguous = subject.code.shader.values_named(name).len() > 1;
            let value: Value = subject.code.value(
                name,
                function,
                is_ambiguous.then(|| function_in_hand(&inferior, &driver)).flatten(),
            )?;
            return Ok(Subject { site: value.into(), ..subject });
        }
        let evaluated = inferior.evaluate(host, arguments);
        if let Ok((ty, address)) = &evaluated
            && let Some(object) = Object::of(ty)
        {
            return read(object, *address);
        }
        match (
            whole().and_then(|subject| Ok((subject.code.function(arguments)?, subject))),
            evaluated,
        ) {
            (Ok((function, subject)), _) => {
                Ok(Subject { site: Site::Function(function), ..subject })
            }
            (_, Ok((ty, _))) => bail!("{arguments} is of type {ty}, which is no part of a shader"),
            (_, Err(why)) => Err(why),
        }
    }
}

/// The function that the selected frame is working on.
fn function_in_hand(inferior: &Inferior<impl Memory>, driver: &Driver) -> Option<FunctionId> {
    let objects = inferior
        .thread
        .objects(inferior.stack_pointer)
        .filter(|(object, _)| !matches!(object, Object::Shader | Object::Variable));
    let mut objects = objects
        .filter(|&(object, address)| driver.nir.owner(inferior.memory, object, address).is_some());
    objects.find_map(|(object, address)| inferior.locate(driver, object, address)?.site.function())
}

fn is_value_name(arguments: &str) -> bool {
    arguments.is_empty() || arguments.starts_with('%')
}

fn texts(entries: Vec<Entry>) -> impl Iterator<Item = Text> {
    entries.into_iter().map(|entry| entry.text)
}
