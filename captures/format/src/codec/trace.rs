//! Timelines, and the tables that let a trace open with no driver.

use std::sync::Arc;

use nirscope_nir::{AluInfo, AluInput, AluType, Enum, IndexInfo, IntrinsicInfo, Tables};
use rustc_hash::FxHashMap;

use super::{
    Message, bytes, each, fill, key, message, optional_key, optional_text, set_texts, text, texts,
};
use crate::capture_capnp::timeline;
use crate::nir_capnp as schema;
use crate::{
    Blob, Claim, Error, Key, Result, Snapshot, Step, StepKind, StoredTimeline, Timeline,
    TimelineEntry,
};

pub fn encode_timeline(
    source: &Timeline,
    tables: Key,
    runs: &[(Key, &[Snapshot])],
) -> Result<Vec<u8>> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<timeline::Builder>();
    out.set_compile(source.compile.as_ref().map_or(&[], |key| &key.0));
    out.set_tables(&tables.0);
    out.set_stage(&source.stage);
    out.set_name(source.name.as_deref().unwrap_or_default());
    out.set_internal(source.internal);
    out.set_partial(source.is_partial);
    source.module.iter().for_each(|module| out.set_module(&module.key().0));
    source.assembly.iter().for_each(|assembly| out.set_assembly(&assembly.key().0));

    let (mut strings, mut positions) = (Vec::new(), FxHashMap::default());
    let mut intern = |text| {
        *positions.entry(text).or_insert_with(|| {
            strings.push(text);
            strings.len() as u32 - 1
        })
    };
    fill!(out.init_steps, &source.steps, |out, step| {
        out.set_kind(match step.kind {
            StepKind::Start => timeline::Kind::Start,
            StepKind::Pass => timeline::Kind::Pass,
            StepKind::Direct => timeline::Kind::Direct,
            StepKind::Between => timeline::Kind::Between,
            StepKind::Checkpoint => timeline::Kind::Checkpoint,
            StepKind::Stop => timeline::Kind::Stop,
        });
        out.set_claim(match step.claim {
            Claim::None => timeline::Claim::None,
            Claim::Progress => timeline::Claim::Progress,
            Claim::NoProgress => timeline::Claim::NoProgress,
        });
        out.set_pass(intern(&*step.pass));
        out.set_site(intern(&*step.site));
        out.set_snapshot(step.snapshot as u32);
        out.set_validated(step.validated);
    });
    set_texts(out.reborrow().init_strings(strings.len() as u32), strings);
    // Small numbers compress, and hashes do not.
    let mut states = FxHashMap::default();
    let mut state = |snapshot: &Snapshot| {
        let next = states.len() as u32;
        *states.entry(snapshot.state).or_insert(next)
    };
    fill!(out.init_runs, runs, |out, (blob, snapshots)| {
        let list =
            |field: &mut dyn FnMut(&Snapshot) -> u32| Vec::from_iter(snapshots.iter().map(field));
        out.set_blob(&blob.0);
        out.set_sizes(&*list(&mut |snapshot| snapshot.bytes.len() as u32))?;
        out.set_instructions(&*list(&mut |snapshot| snapshot.instructions))?;
        out.set_states(&*list(&mut state))?;
    });
    Ok(bytes(&message))
}

pub fn decode_timeline_entry(record: &Blob) -> Result<TimelineEntry> {
    let message = message(record.bytes())?;
    let source = message.get_root::<timeline::Reader>()?;
    Ok(TimelineEntry {
        key: record.key(),
        compile: optional_key(source.get_compile())?,
        stage: text(source.get_stage())?,
        name: optional_text(source.get_name())?,
    })
}

pub fn decode_timeline(
    payload: &[u8],
    tables: &dyn Fn(Key) -> Result<Arc<Tables>>,
    blob: &dyn Fn(Key) -> Result<Blob>,
) -> Result<StoredTimeline> {
    let message = message(payload)?;
    let source = message.get_root::<timeline::Reader>()?;
    let strings: Vec<Arc<str>> = texts(source.get_strings())?.into_iter().map(Into::into).collect();
    let string = |at: u32| strings.get(at as usize).cloned().ok_or(Error::MissingRecord);
    let steps = each(source.get_steps(), |step| {
        Ok(Step {
            kind: match step.get_kind()? {
                timeline::Kind::Start => StepKind::Start,
                timeline::Kind::Pass => StepKind::Pass,
                timeline::Kind::Direct => StepKind::Direct,
                timeline::Kind::Between => StepKind::Between,
                timeline::Kind::Checkpoint => StepKind::Checkpoint,
                timeline::Kind::Stop => StepKind::Stop,
            },
            claim: match step.get_claim()? {
                timeline::Claim::None => Claim::None,
                timeline::Claim::Progress => Claim::Progress,
                timeline::Claim::NoProgress => Claim::NoProgress,
            },
            pass: string(step.get_pass())?,
            site: string(step.get_site())?,
            snapshot: step.get_snapshot() as usize,
            validated: step.get_validated(),
        })
    })?;
    let (mut snapshots, mut places) = (Vec::new(), Vec::new());
    for run in source.get_runs()? {
        let (key, mut start) = (key(run.get_blob())?, 0);
        let summaries = run.get_instructions()?.into_iter().zip(run.get_states()?);
        for (size, (instructions, state)) in run.get_sizes()?.into_iter().zip(summaries) {
            snapshots.push(Snapshot { bytes: Arc::default(), instructions, state: state.into() });
            places.push((key, start..start + size as usize));
            start += size as usize;
        }
    }
    if steps.iter().any(|step: &Step| step.snapshot >= snapshots.len()) {
        return Err(Error::Malformed("a step has no snapshot".into()));
    }
    let outline = Timeline {
        compile: optional_key(source.get_compile())?,
        tables: tables(key(source.get_tables())?)?,
        stage: text(source.get_stage())?,
        name: optional_text(source.get_name())?,
        internal: source.get_internal(),
        steps,
        snapshots,
        is_partial: source.get_partial(),
        module: optional_key(source.get_module())?.and_then(|key| blob(key).ok()),
        assembly: optional_key(source.get_assembly())?.and_then(|key| blob(key).ok()),
    };

    Ok(StoredTimeline { outline, places })
}

pub fn encode_tables(tables: &Tables) -> Result<Vec<u8>> {
    let mut message = Message::new_default();
    let mut out = message.init_root::<schema::tables::Builder>();
    fill!(out.init_alu, &tables.alu, |out, info| {
        out.set_name(&info.name);
        out.set_valid_fp_math(info.valid_fp_math.map_or(0, |mask| u16::from(mask) + 1));
        out.set_output_size(info.output_size);
        out.set_output_type(info.output_type.raw());
        out.set_input_sizes(&info.inputs.iter().map(|input| input.size).collect::<Vec<_>>());
        out.set_input_types(&info.inputs.iter().map(|input| input.ty.raw()).collect::<Vec<_>>());
    });
    fill!(out.init_intrinsics, &tables.intrinsics, |out, info| {
        out.set_name(&info.name);
        out.set_src_components(info.src_components.as_slice())?;
        out.set_has_dest(info.has_dest);
        out.set_dest_components(info.dest_components);
        out.set_dest_bit_sizes(info.dest_bit_sizes);
        out.set_bit_size_src(info.bit_size_src);
        fill!(out.init_indices, &info.indices, |out, index| {
            out.set_name(&index.name);
            out.set_slot(index.slot);
            out.set_slots(index.slots);
        });
    });
    fill!(out.init_enums, &tables.enums, |out, (name, Enum(values))| {
        out.set_name(name);
        set_texts(
            out.reborrow().init_names(values.len() as u32),
            values.iter().map(|(name, _)| &**name),
        );
        out.set_values(values.iter().map(|&(_, value)| value).collect::<Vec<_>>().as_slice())?;
    });
    Ok(bytes(&message))
}

pub fn decode_tables(payload: &[u8]) -> Result<Tables> {
    let message = message(payload)?;
    let tables = message.get_root::<schema::tables::Reader>()?;
    let alu = each(tables.get_alu(), |info| {
        let inputs = info.get_input_sizes()?.iter().zip(info.get_input_types()?);
        Ok(AluInfo {
            name: text(info.get_name())?,
            valid_fp_math: info.get_valid_fp_math().checked_sub(1).map(|mask| mask as u8),
            output_size: info.get_output_size(),
            output_type: AluType::from_raw(info.get_output_type()),
            inputs: inputs
                .map(|(&size, &ty)| AluInput { size, ty: AluType::from_raw(ty) })
                .collect(),
        })
    })?;
    let intrinsics = each(tables.get_intrinsics(), |info| {
        Ok(IntrinsicInfo {
            name: text(info.get_name())?,
            src_components: each(info.get_src_components(), Ok)?,
            has_dest: info.get_has_dest(),
            dest_components: info.get_dest_components(),
            dest_bit_sizes: info.get_dest_bit_sizes(),
            bit_size_src: info.get_bit_size_src(),
            indices: each(info.get_indices(), |index| {
                Ok(IndexInfo {
                    name: text(index.get_name())?,
                    slot: index.get_slot(),
                    slots: index.get_slots(),
                })
            })?,
        })
    })?;
    let enums = each(tables.get_enums(), |each| {
        let values = texts(each.get_names())?.into_iter().zip(each.get_values()?).collect();
        Ok((text(each.get_name())?, Enum(values)))
    })?;
    Ok(Tables { alu, intrinsics, enums: enums.into_iter().collect() })
}
