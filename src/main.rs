//! The `relcache` program.

fn main() -> std::process::ExitCode {
    #[cfg(feature = "libtorch")]
    relcache::set_up_process();
    relcache::cli::main()
}
