//! What Linux says about a process's memory and time.

use std::time::Duration;

fn read(pid: i32, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process lives")
}

/// A line such as `Pss:` of one of the process's files.
pub fn kilobytes(pid: i32, file: &str, label: &str) -> u64 {
    let text = read(pid, file);
    let figure = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    figure.expect("the file has that line")
}

/// How long its main thread has run.
pub fn cpu_time(pid: i32) -> Duration {
    let nanoseconds = read(pid, "schedstat").split_whitespace().next().and_then(|figure| figure.parse().ok());
    Duration::from_nanos(nanoseconds.expect("it starts with a number"))
}

/// How long all the machine's cores have worked, for programs and for the kernel.
pub fn busy_time() -> Duration {
    let stat = std::fs::read_to_string("/proc/stat").expect("/proc is mounted");
    let ticks = stat.split_whitespace().skip(1).take(3).map(|ticks| ticks.parse::<u64>().expect("it is a number"));
    Duration::from_millis(ticks.sum::<u64>() * 10)
}
