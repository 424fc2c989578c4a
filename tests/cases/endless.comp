#version 450
// The buffer holds zeros, so the loop never ends.
layout(binding = 0) buffer Data { uint step; uint total; };
void main() {
    uint sum = 0u;
    for (uint counter = 0u; counter < 8u; counter += step) sum = sum * 3u + counter + 1u;
    total = sum;
}
