// Command yurt-daemon-controller runs a different version of a daemon in each pool, and rolls out changes in waves.
package main

import (
	"os"
	// The container image has no time zone database, and maintenance windows need one.
	_ "time/tzdata"

	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	yurtdaemoncontroller "github.com/yurtadm/yurtadm/pkg/cmd/yurt-daemon-controller"
)

func main() {
	if yurtdaemoncontroller.NewCommand().ExecuteContext(signals.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}
