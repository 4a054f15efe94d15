// Rust's own entry reads /proc/self/maps and gives each thread a second stack, only to name a stack
// overflow before it aborts. Without that entry, only glibc tells the library the arguments.
#![cfg_attr(target_env = "gnu", no_main)]

#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    blindado::main()
}

#[cfg(not(target_env = "gnu"))]
fn main() {
    blindado::main()
}
