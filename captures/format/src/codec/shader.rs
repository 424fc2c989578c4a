//! A snapshot of a shader, apart from its functions' code.

use std::sync::Arc;

use nirscope_nir::{
    AluType, BlockId, Finding, Function, FunctionId, InstrId, Member, Opaque, Param,
};
use nirscope_nir::{Body, InlineSampler, Span, Trust, VariableFlags, Written};
use nirscope_nir::{Rule, Shader, Shape, Site, Type, TypeId, TypeKind, VarId, Variable};

use super::{Message, bytes, code, each, fill, message, optional_text, text};
use crate::nir_capnp::shader as schema;
use crate::{Error, Result};

pub fn encode_shader(shader: &Shader) -> Result<Vec<u8>> {
    // One segment, so that equal parts of two snapshots are equal bytes.
    let words =
        1024 + 4 * shader.instruction_count() + 16 * (shader.types.len() + shader.variables.len());
    let mut message =
        Message::new(capnp::message::HeapAllocator::new().first_segment_words(words as u32));
    let mut out = message.init_root::<schema::Builder>();
    out.set_stage(&shader.stage);
    out.set_name(shader.name.as_deref().unwrap_or_default());
    out.set_internal(shader.internal);
    out.set_workgroup_size(&shader.workgroup_size)?;
    out.set_shared_size(shader.shared_size);
    out.set_shared_is_aliased(shader.shared_is_aliased);
    out.set_shared_is_zeroed(shader.shared_is_zeroed);
    out.set_scratch_size(shader.scratch_size);
    out.set_float_controls(shader.float_controls);
    out.set_constant_data(&shader.constant_data);
    fill!(out.init_types, shader.types.as_slice(), |out, ty| write_type(out.reborrow(), ty));
    fill!(out.init_variables, &shader.variables, |out, variable| write_variable(
        out.reborrow(),
        variable
    )?);
    fill!(out.init_functions, &shader.functions, |out, function| {
        out.set_name(&function.name);
        out.set_is_entrypoint(function.is_entrypoint);
        fill!(out.init_params, &function.params, |out, param| {
            param.name.iter().for_each(|name| out.set_name(name));
            out.set_components(param.shape.components);
            out.set_bits(param.shape.bits);
        });
        if let Some(body) = &function.body {
            write_body(out, body)?;
        }
    });
    fill!(out.init_defects, &shader.defects, |out, defect| write_defect(out.reborrow(), defect)?);
    Ok(bytes(&message))
}

pub fn decode_shader(payload: &[u8]) -> Result<Shader> {
    let message = message(payload)?;
    let source = message.get_root::<schema::Reader>()?;
    let read_param = |param: schema::param::Reader| {
        let shape = Shape { components: param.get_components(), bits: param.get_bits() };
        Ok(Param { name: optional_text(param.get_name())?, shape })
    };
    let shader = Shader {
        stage: text(source.get_stage())?,
        name: optional_text(source.get_name())?,
        internal: source.get_internal(),
        workgroup_size: each(source.get_workgroup_size(), Ok)?.try_into().unwrap_or_default(),
        shared_size: source.get_shared_size(),
        shared_is_aliased: source.get_shared_is_aliased(),
        shared_is_zeroed: source.get_shared_is_zeroed(),
        scratch_size: source.get_scratch_size(),
        float_controls: source.get_float_controls(),
        constant_data: source.get_constant_data()?.into(),
        types: Arc::new(each(source.get_types(), read_type)?),
        variables: each(source.get_variables(), read_variable)?,
        functions: each(source.get_functions(), |function| {
            Ok(Function {
                name: text(function.get_name())?,
                params: each(function.get_params(), read_param)?,
                is_entrypoint: function.get_is_entrypoint(),
                body: function.has_code().then(|| read_body(function)).transpose()?,
            })
        })?,
        defects: each(source.get_defects(), read_defect)?,
    };
    shader.check_indices().map_err(|what| Error::Malformed(format!("no such {}", what.0)))?;
    Ok(shader)
}

fn write_body(mut out: schema::function::Builder, body: &Body) -> Result<()> {
    out.set_code(&code::encode(body));
    if let Some(written) = &body.written {
        let lines = (0..body.instrs.len())
            .map(|id| body.written(InstrId::new(id)).unwrap_or_default() + "\n");
        out.set_is_legacy(written.is_legacy);
        out.set_trust(Trust::Whole as u8 - written.trust as u8);
        out.set_labels(written.labels.as_slice())?;
        out.set_lines(String::from_iter(lines));
    }
    Ok(())
}

fn read_body(function: schema::function::Reader) -> Result<Body> {
    let mut body = code::decode(function.get_code()?)?;
    if function.has_lines() {
        let text: Arc<str> = text(function.get_lines())?.into();
        let instrs = text
            .match_indices('\n')
            .scan(0, |start, (end, _)| Some(Span::new(std::mem::replace(start, end + 1), end)));
        let (is_legacy, labels) = (function.get_is_legacy(), each(function.get_labels(), Ok)?);
        let trust = match function.get_trust() {
            0 => Trust::Whole,
            1 => Trust::Partial,
            _ => Trust::Instructions,
        };
        body.written =
            Some(Box::new(Written { trust, is_legacy, labels, instrs: instrs.collect(), text }));
    }
    Ok(body)
}

fn write_type(mut out: schema::type_::Builder, ty: &Type) {
    out.set_name(&ty.name);
    out.set_explicit_stride(ty.explicit_stride);
    out.set_row_major(ty.row_major);
    out.set_packed(ty.packed);
    match &ty.kind {
        TypeKind::Numeric { scalar, rows, columns } => {
            let mut out = out.init_numeric();
            out.set_scalar(scalar.raw());
            out.set_rows(*rows);
            out.set_columns(*columns);
        }
        TypeKind::Array { element, length } => {
            let mut out = out.init_array();
            out.set_element(element.0);
            out.set_length(*length);
        }
        TypeKind::Struct(members) => fill!(out.init_members, members, |out, member| {
            out.set_name(&member.name);
            out.set_type(member.ty.0);
            out.set_offset(member.offset);
        }),
        TypeKind::Opaque(Opaque::Sampler) => out.set_sampler(()),
        TypeKind::Opaque(Opaque::Texture) => out.set_texture(()),
        TypeKind::Opaque(Opaque::Image) => out.set_image(()),
        TypeKind::Opaque(Opaque::Other) => out.set_other(()),
    }
}

fn read_type(ty: schema::type_::Reader) -> Result<Type> {
    use schema::type_::Which;
    let kind = match ty.which()? {
        Which::Numeric(numeric) => TypeKind::Numeric {
            scalar: AluType::from_raw(numeric.get_scalar()),
            rows: numeric.get_rows(),
            columns: numeric.get_columns(),
        },
        Which::Array(array) => {
            TypeKind::Array { element: TypeId(array.get_element()), length: array.get_length() }
        }
        Which::Members(members) => TypeKind::Struct(each(members, |member| {
            Ok(Member {
                name: text(member.get_name())?,
                ty: TypeId(member.get_type()),
                offset: member.get_offset(),
            })
        })?),
        Which::Sampler(()) => TypeKind::Opaque(Opaque::Sampler),
        Which::Texture(()) => TypeKind::Opaque(Opaque::Texture),
        Which::Image(()) => TypeKind::Opaque(Opaque::Image),
        Which::Other(()) => TypeKind::Opaque(Opaque::Other),
    };
    Ok(Type {
        name: text(ty.get_name())?,
        kind,
        explicit_stride: ty.get_explicit_stride(),
        row_major: ty.get_row_major(),
        packed: ty.get_packed(),
    })
}

fn write_variable(mut out: schema::variable::Builder, variable: &Variable) -> Result<()> {
    variable.name.iter().for_each(|name| out.set_name(name));
    out.set_type(variable.ty.map_or(0, |ty| ty.0 + 1));
    out.set_mode(variable.mode);
    out.set_owner(variable.owner.map_or(0, |owner| owner.0 + 1));
    out.set_undeclared(variable.undeclared);
    out.set_descriptor_set(variable.descriptor_set);
    out.set_binding(variable.binding);
    out.set_location(variable.location);
    out.set_driver_location(variable.driver_location);
    out.set_image_format(variable.image_format.map_or(0, |format| format.wrapping_add(1)));
    out.set_bindless(variable.flags.bindless);
    out.set_compact(variable.flags.compact);
    out.set_patch(variable.flags.patch);
    out.set_per_primitive(variable.flags.per_primitive);
    out.set_per_vertex(variable.flags.per_vertex);
    out.set_per_view(variable.flags.per_view);
    if let Some(sampler) = variable.inline_sampler {
        out.set_addressing(sampler.addressing + 1);
        out.set_normalized(sampler.normalized);
        out.set_linear(sampler.linear);
    }
    if let Some(values) = &variable.initializer {
        out.set_initializer(&**values)?;
    }
    Ok(())
}

fn read_variable(variable: schema::variable::Reader) -> Result<Variable> {
    let initializer = variable.has_initializer().then(|| each(variable.get_initializer(), Ok));
    Ok(Variable {
        name: variable.has_name().then(|| text(variable.get_name())).transpose()?,
        ty: variable.get_type().checked_sub(1).map(TypeId),
        mode: variable.get_mode(),
        owner: variable.get_owner().checked_sub(1).map(FunctionId),
        undeclared: variable.get_undeclared(),
        descriptor_set: variable.get_descriptor_set(),
        binding: variable.get_binding(),
        location: variable.get_location(),
        driver_location: variable.get_driver_location(),
        flags: VariableFlags {
            bindless: variable.get_bindless(),
            compact: variable.get_compact(),
            patch: variable.get_patch(),
            per_primitive: variable.get_per_primitive(),
            per_vertex: variable.get_per_vertex(),
            per_view: variable.get_per_view(),
        },
        image_format: variable.get_image_format().checked_sub(1),
        initializer: initializer.transpose()?.map(Into::into),
        inline_sampler: variable.get_addressing().checked_sub(1).map(|addressing| InlineSampler {
            addressing,
            normalized: variable.get_normalized(),
            linear: variable.get_linear(),
        }),
    })
}

fn write_defect(mut out: schema::defect::Builder, defect: &Finding) -> Result<()> {
    let (site, index) = match defect.site {
        Site::Shader => (schema::Site::Shader, 0),
        Site::Variable(id) => (schema::Site::Variable, id.0),
        Site::Function(_) => (schema::Site::Function, 0),
        Site::Block(_, id) => (schema::Site::Block, id.0),
        Site::If(_, id) => (schema::Site::Branch, id.0),
        Site::Instr(_, id) => (schema::Site::Instruction, id.0),
    };
    out.set_rule(defect.rule.name());
    out.set_site(site);
    out.set_function(defect.site.function().unwrap_or_default().0);
    out.set_index(index);
    out.set_operand(defect.operand.map_or(0, |operand| operand as u32 + 1));
    out.set_values(defect.values.iter().map(|value| value.0).collect::<Vec<_>>().as_slice())?;
    out.set_message(&defect.message);
    out.set_expected(&defect.expected);
    out.set_actual(&defect.actual);
    Ok(())
}

fn read_defect(defect: schema::defect::Reader) -> Result<Finding> {
    let (function, index) = (FunctionId(defect.get_function()), defect.get_index());
    let rule = text(defect.get_rule())?;
    Ok(Finding {
        rule: Rule::from_name(&rule)
            .ok_or_else(|| Error::Malformed(format!("unknown rule {rule}")))?,
        site: match defect.get_site()? {
            schema::Site::Shader => Site::Shader,
            schema::Site::Variable => Site::Variable(VarId(index)),
            schema::Site::Function => Site::Function(function),
            schema::Site::Block => Site::Block(function, BlockId(index)),
            schema::Site::Branch => Site::If(function, BlockId(index)),
            schema::Site::Instruction => Site::Instr(function, InstrId(index)),
        },
        operand: (defect.get_operand() as usize).checked_sub(1),
        values: each(defect.get_values(), |value| Ok(InstrId(value)))?,
        message: text(defect.get_message())?,
        expected: text(defect.get_expected())?,
        actual: text(defect.get_actual())?,
    })
}
