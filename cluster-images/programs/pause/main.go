//go:build linux && (amd64 || arm64)

// Pause holds the namespaces of a pod open until it is told to stop. Every pod runs it, and the Go runtime would take
// several threads and megabytes in each. So it is written in assembly, and linked with -E main.pause, which makes it
// start there and not in the runtime.
package main

import "os"

// pause ignores SIGCHLD, so that the kernel reaps the orphans that process 1 of a pod inherits. It exits with status 0
// on SIGINT or SIGTERM.
func pause() //nolint:unused // The linker makes it the entry point.

func main() {
	println("pause must be linked with -ldflags '-E main.pause'")
	os.Exit(1)
}
