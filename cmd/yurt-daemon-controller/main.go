// Command yurt-daemon-controller runs one daemon in many versions, and rolls each change out in waves.
package main

import (
	"os"
	// The image holds only this program, and maintenance windows name time zones.
	_ "time/tzdata"

	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	yurtdaemoncontroller "github.com/yurtadm/yurtadm/pkg/cmd/yurt-daemon-controller"
)

func main() {
	if yurtdaemoncontroller.NewCommand().ExecuteContext(signals.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}
