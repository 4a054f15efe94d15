fn main() -> std::process::ExitCode {
    blindado::main()
}
