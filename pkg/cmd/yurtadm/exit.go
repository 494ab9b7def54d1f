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
	exitDrift       = 2
	exitUnfinished  = 3
	exitInterrupted = 130
)

// exitError is an error with a status of its own.
type exitError struct {
	error
	status int
}

func (e exitError) Unwrap() error { return e.error }

// YurtadmExitCode is what the program exits with.
func (e exitError) YurtadmExitCode() int { return e.status }

// outcome gives the error of a command's work its exit status.
func outcome(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return exitError{errors.New("interrupted\nrun the same command again to go on from there; a rollout that has begun goes on by itself"), exitInterrupted}
	}
	if _, unfinished := errors.AsType[*failure.UnfinishedError](err); unfinished {
		return exitError{err, exitUnfinished}
	}
	if apierrors.IsForbidden(err) {
		return explainForbidden(err)
	}
	_, noServer := errors.AsType[*kube.NoServerError](err)
	if broken, is := errors.AsType[*net.OpError](err); noServer || is && broken.Op != "dial" {
		return fmt.Errorf("%w\nif the link or a control plane is down, run the same command again once it is back", err)
	}
	return err
}

// explainForbidden adds the next step to a refusal by the API's authorizer, whose text names the permission.
func explainForbidden(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, `User "kubernetes-admin" cannot`):
		return fmt.Errorf("%w\nan API server forbids everything while it starts; if a control plane has just booted, run the same command again", err)
	case strings.Contains(text, `" cannot `):
		return fmt.Errorf("%w\nthis user may not do that: ask for that permission, or use an administrator's kubeconfig", err)
	}
	return err
}
