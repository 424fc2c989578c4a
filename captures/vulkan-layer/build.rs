fn main() {
    // A loader may unload us, while our threads and exit handlers live on.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
