package chaos

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// endOnInterrupt waits for a signal, and then ends the test program with its processes and temporary files. A test's
// cleanups do not run then, and Ctrl-C does not reach etcd and the API server, which have process groups of their own.
func endOnInterrupt(temp string) {
	interrupts := make(chan os.Signal, 1)
	for _, kind := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		// Under nohup, or in the background, some are to be ignored.
		if !signal.Ignored(kind) {
			signal.Notify(interrupts, kind)
		}
	}
	<-interrupts
	// The reader of the output may have gone already.
	signal.Ignore(syscall.SIGPIPE)
	// The part that is running would fail without its processes, which is no result.
	results.close()
	fmt.Println("chaos: interrupted")
	if *resume {
		fmt.Println("chaos: the same command goes on from here")
	}
	// No process can start from now on.
	syscall.ForkLock.Lock()
	for _, child := range children() {
		_ = syscall.Kill(child, syscall.SIGKILL) // It may have ended.
	}
	_ = os.RemoveAll(temp) // Nothing more can be done about an error.
	os.Exit(1)
}

// children returns the ids of the processes that this one has started. It finds none but on Linux.
func children() (ids []int) {
	lists, _ := filepath.Glob("/proc/self/task/*/children") // The pattern is valid.
	for _, list := range lists {
		text, _ := os.ReadFile(list) // The thread may have ended.
		for field := range strings.FieldsSeq(string(text)) {
			if id, err := strconv.Atoi(field); err == nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
