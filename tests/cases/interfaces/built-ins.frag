#version 450
in float gl_ClipDistance[2];
layout(location = 0, index = 0) out vec4 color;
layout(location = 0, index = 1) out vec4 weight;
void main() {
    color = vec4(sin(gl_ClipDistance[1]), cos(float(gl_Layer)), exp2(gl_PointCoord.x), 1);
    weight = vec4(log2(float(gl_SampleID)), gl_ViewportIndex, gl_PrimitiveID, 1);
}
