//! The binary. All that it does is in the library.

/// The system's allocator keeps what a cycle used. This one hands it back while the daemon rests.
/// Debug builds go without, as it deadlocks under libfaketime, which the fault campaign preloads.
#[cfg(not(debug_assertions))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    athena_agent::run_command_line()
}
