#version 450
// The local and shared arrays have the type of a buffer member, and are copied whole.
layout(binding = 0) buffer Data { uint values[4]; uint index; };
shared uint tile[4];
struct Pair { uint first[4]; uint second; };
uint select_element(uint array[4]) { return array[index & 3]; }
void main() {
    uint seed = values[0];
    const uint primes[4] = uint[4](2, 3, 5, 7);
    Pair pair = Pair(values, seed);
    tile = pair.first;
    tile[index & 3] = select_element(tile) + primes[seed & 3];
    values = tile;
}
