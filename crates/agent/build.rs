//! Links the allocator's settings into the binary.
//!
//! jemalloc reads them before `main`, from a global variable. Rust can export one only with `unsafe`,
//! and `cargo install` ignores `.cargo/config.toml`, so the variable is defined in C.

fn main() {
    println!("cargo::rerun-if-changed=malloc_conf.c");
    // jemalloc has a weak default, so a linker would never take ours from an archive. An object file is always linked.
    for object in cc::Build::new()
        .file("malloc_conf.c")
        .compile_intermediates()
    {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
}
