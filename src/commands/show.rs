//! `show`: the views of the TUI, as text or JSON.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nirscope_format::{Capture, dispatch_name, item_name};
use nirscope_nir::{Site, Use};
use nirscope_views::{Code, Compilation, Diff, Entry, Layout, Operand, PassRow, Text, Tone, Watch};
use serde_json::{Value, json};

use super::browse::{Browsed, find, replayed};
use crate::output_file::{OutputFile, OutputKind};
use crate::{arguments, output};

/// A view in both of its forms.
type Shown = (Vec<Text>, Value);

const SIDE_WIDTH: usize = 78;

pub fn show(arguments: &arguments::Show) -> Result<u8> {
    if arguments.dispatches {
        return dispatches(arguments);
    }
    let Browsed { mut document, unreplayed } = Browsed::open(&arguments.input, &arguments.replay)?;
    let (lines, json) = match &arguments.item {
        None if arguments.is_list() => {
            let item = |(position, item)| {
                let mut fields = json!(item);
                fields["request"] = document.request(position).into();
                fields
            };
            let items = Vec::from_iter(document.items.iter().enumerate().map(item));
            (
                document.lines(),
                json!({ "items": items, "losses": document.losses, "report": document.report }),
            )
        }
        name => {
            let mut named =
                name.as_ref().map(|name| find(&document, unreplayed.as_ref(), name)).transpose()?;
            if let Some(input) =
                unreplayed.filter(|_| !(arguments.spirv || arguments.source) || name.is_none())
            {
                document = replayed(&input, named, &arguments.replay)?;
                named = name.as_ref().map(|name| document.find(name)).transpose()?;
            }
            let item = named.or(document.landing()).context("the input holds nothing")?;
            view(&Arc::new(document).compilation(item)?, arguments)?
        }
    };
    if arguments.json { output::json(json) } else { output::lines(lines) }
}

/// Equal ones in a row share a line.
fn dispatches(arguments: &arguments::Show) -> Result<u8> {
    let capture = Capture::open(&arguments.input)
        .with_context(|| format!("cannot read {}", arguments.input.display()))?;
    let (list, compiles) = (capture.dispatches(), capture.compile_keys());
    let (mut lines, mut rows) = (Vec::new(), Vec::new());
    for (first, count, launch) in list.runs() {
        let kept = list.kept[list.kept.partition_point(|kept| kept.position < first)..]
            .iter()
            .take_while(|kept| kept.position < first + count);
        let kept = Vec::from_iter(
            kept.filter(|kept| {
                capture.dispatch_head(kept.key).is_ok_and(|head| head.problem.is_none())
            })
            .map(|kept| dispatch_name(kept.position)),
        );
        let compile = compiles
            .iter()
            .position(|&key| key == launch.compile)
            .map(item_name)
            .unwrap_or_default();
        let names = dispatch_name(first)
            + &if count > 1 {
                format!("-{}", dispatch_name(first + count - 1))
            } else {
                String::new()
            };
        let data =
            if kept.is_empty() { String::new() } else { format!("  data: {}", kept.join(", ")) };
        lines.push(
            Text::new(Tone::Strong, format!("{names:14}"))
                .then(Tone::Plain, format!("{} of {compile}, grid {}", launch.kernel, launch.grid))
                .then(Tone::Dim, data),
        );
        rows.push(json!({
            "first": dispatch_name(first),
            "count": count,
            "compile": compile,
            "kernel": launch.kernel,
            "grid": launch.grid.to_string(),
            "kept": kept
        }));
    }
    if arguments.json { output::json(json!({ "dispatches": rows })) } else { output::lines(lines) }
}

fn view(compilation: &Compilation, arguments: &arguments::Show) -> Result<Shown> {
    let name = &compilation.document.items[compilation.item].name;
    if arguments.spirv {
        let spirv = compilation
            .spirv()
            .with_context(|| format!("the SPIR-V of {name} is not in this input"))?;
        let listed = spirv
            .listing
            .instructions
            .iter()
            .map(|listed| json!({ "offset": listed.offset, "text": listed.text }));
        let json = json!({ "instructions": Vec::from_iter(listed), "marked": spirv.marked });
        return Ok(((0..spirv.row_count()).map(|row| spirv.line(row)).collect(), json));
    } else if arguments.source || arguments.asm {
        let source = match arguments.asm {
            true => compilation.machine_code()?,
            false => compilation
                .source()
                .with_context(|| format!("the source of {name} is not in this input"))?,
        };
        return Ok(((0..source.lines.len()).map(|row| source.line(row)).collect(), json!(source)));
    } else if let Some(path) = &arguments.image {
        let file = OutputFile::new(path, OutputKind::Image)?;
        let image = compilation.image(arguments.binding)?;
        return file.write(&image.png).map(|()| (vec![Text::plain(image.summary())], json!(image)));
    } else if arguments.stack {
        let failure = compilation
            .failure()
            .filter(|failure| !failure.frames.is_empty())
            .with_context(|| format!("{name} has no stack"))?;
        return Ok((failure.stack(true), json!({ "frames": failure.frames })));
    }
    ensure!(!compilation.is_empty(), "there are no passes for {name}: {}", compilation.why_empty());
    if arguments.is_list() {
        let rows = compilation.passes(&arguments.filter, |_| arguments.all);
        let passes = rows.iter().filter_map(|row| {
            if let PassRow::Pass(step) = row { Some(compilation.pass(*step)) } else { None }
        });
        return Ok((
            rows.iter().map(|&row| compilation.pass_line(row)).collect(),
            json!({ "passes": Vec::from_iter(passes) }),
        ));
    }
    let step = arguments
        .step
        .map_or(Ok(compilation.landing.step), |number| compilation.numbered(number))?;
    let usual = compilation
        .failing_watch()
        .filter(|_| arguments.invocation.is_none())
        .unwrap_or(Watch { invocation: arguments.invocation, iteration: 0 });
    let watch = arguments.values.then(|| Watch {
        iteration: arguments.iteration.map_or(usual.iteration, |number| number.get() - 1),
        ..usual
    });
    let code = Arc::new(compilation.watched(step, watch)?);
    let evaluated = watch.map(|_| code.listing()).transpose()?;
    let (lines, mut json) = snapshot(compilation, step, code.clone(), watch, arguments)?;
    if let Some(listing) = evaluated {
        json["evaluated"] = json!(listing);
    }
    let lines = code.values_heading().into_iter().chain(lines).collect();
    json["step"] = json!(compilation.pass(step));
    Ok((lines, json))
}

fn snapshot(
    compilation: &Compilation,
    step: usize,
    code: Arc<Code>,
    watch: Option<Watch>,
    arguments: &arguments::Show,
) -> Result<Shown> {
    let function = arguments.function.as_deref();
    let named = |name: &String| code.value(name, function, None);
    if arguments.diff {
        let from =
            arguments.from.map_or(Ok(compilation.previous(step).unwrap_or(step)), |number| {
                compilation.numbered(number)
            })?;
        let layout = if arguments.side_by_side { Layout::SideBySide } else { Layout::Unified };
        let diff = Diff::new(
            compilation.watched(from, watch)?.into(),
            code,
            compilation.same_shader(from, step),
            layout,
        );
        let heading = format!(
            "steps {} to {}, {}: {}",
            from + 1,
            step + 1,
            compilation.pass(step).title(),
            diff.summary()
        );
        let lines = [Text::new(Tone::Strong, heading)]
            .into_iter()
            .chain(diff.lines(arguments.side_by_side.then_some(SIDE_WIDTH)));
        Ok((lines.collect(), json!({ "from": from + 1, "changes": diff.changes() })))
    } else if let Some(value) = arguments.history.as_ref().map(named).transpose()? {
        let history = compilation.history(step, value, &|| true)?;
        Ok((texts(history.entries()), json!(history)))
    } else if let Some(value) = arguments.value.as_ref().map(named).transpose()? {
        let (inspection, operands) = (code.inspect(value, usize::MAX), code.operands(value.into()));
        let entries = [
            inspection.heading(),
            code.faults(value.into()).collect(),
            Operand::entries(&operands),
            inspection.usages(),
        ];
        let mut json = json!(inspection);
        json["operands"] = json!(operands);
        Ok((texts(entries.concat()), json))
    } else if arguments.graph {
        let Use { site, operand } = focus(&code, function)?;
        let graph =
            code.graph(site, Some(operand)).context("the shader has no function with a body")?;
        Ok((graph.lines().collect(), json!(graph)))
    } else {
        let rows = code.rows_of(
            function
                .map(|name| code.function(name))
                .transpose()?
                .map_or(Site::Shader, Site::Function),
        );
        let values =
            code.rows[rows.clone()].iter().filter_map(|row| row.value()).filter(|_| arguments.json);
        let json =
            json!({ "instructions": Vec::from_iter(values.map(|value| code.instruction(value))) });
        Ok((if arguments.json { Vec::new() } else { code.lines(rows).collect() }, json))
    }
}

/// The use at fault, if that is in the function wanted.
fn focus(code: &Code, function: Option<&str>) -> Result<Use> {
    let function = function.map(|name| code.function(name)).transpose()?;
    let point = code.points.iter().find(|point| {
        point.primary && function.is_none_or(|own| point.site().function() == Some(own))
    });
    let site =
        point.map(|point| point.site()).or(function.map(Site::Function)).unwrap_or(Site::Shader);
    Ok(Use { site, operand: point.and_then(|point| point.operand).unwrap_or(usize::MAX) })
}

fn texts(entries: Vec<Entry>) -> Vec<Text> {
    entries.into_iter().map(|entry| entry.text).collect()
}
