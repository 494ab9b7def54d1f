package yurtadm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// The exit statuses besides 0 and 1. docs/output.md lists them.
const (
	exitDriftOrProblem = 2 // With --exit-code: apply found a difference, or status found a problem.
	exitUnfinished     = 3 // Steps failed on some hosts, and the other hosts continued.
	exitInterrupted    = 130
	exitSessionFailed  = 255 // node shell has no exit status of the command, as with ssh.
)

// exitError is an error with its own exit status.
type exitError struct {
	error
	status int
}

func (e exitError) Unwrap() error { return e.error }

// YurtadmExitCode returns the program's exit status.
func (e exitError) YurtadmExitCode() int { return e.status }

// classifyError adds the exit status or the next step to a command's error.
func classifyError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return exitError{errors.New("interrupted\nrun the same command again to resume; a rollout that has started continues in the cluster"), exitInterrupted}
	}
	if _, unfinished := errors.AsType[*failure.UnfinishedError](err); unfinished {
		return exitError{err, exitUnfinished}
	}
	if apierrors.IsForbidden(err) {
		return explainForbidden(err)
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("%w\nthe API server rejects your credential: it has expired, or its user was removed", err)
	}
	_, noServer := errors.AsType[*kube.NoServerError](err)
	if opErr, ok := errors.AsType[*net.OpError](err); noServer || ok && opErr.Op != "dial" {
		return fmt.Errorf("%w\nif the network or a control plane is down, run the same command again when it has recovered", err)
	}
	return err
}

// explainForbidden adds the next step to a Forbidden error, whose text already names the missing permission.
func explainForbidden(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, `User "kubernetes-admin" cannot`):
		return fmt.Errorf("%w\nan API server denies all requests while it starts; if a control plane has just booted, run the same command again", err)
	case strings.Contains(text, "was removed from the cluster"): // The node or user is revoked, so no permission helps.
	case strings.Contains(text, `" cannot `):
		return fmt.Errorf("%w\npermission denied: request that RBAC permission, or use an administrator's kubeconfig", err)
	}
	return err
}
