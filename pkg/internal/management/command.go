package management

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

// Command is a command that a control plane runs for a releaser. Exactly one of its pointers is set.
type Command struct {
	// Pools or PoolSelector select the pools of Upgrade and Rollout. SetValues has one pool.
	Pools        []string `json:"pools,omitempty"`
	PoolSelector string   `json:"poolSelector,omitempty"`
	Daemon       string   `json:"daemon,omitempty"`
	Application  string   `json:"application,omitempty"`
	NoWait       bool     `json:"noWait,omitempty"`

	Upgrade     *Upgrade     `json:"upgrade,omitempty"`
	Rollout     *Rollout     `json:"rollout,omitempty"`
	RequestNode *RequestNode `json:"requestNode,omitempty"`
	SetValues   *SetValues   `json:"setValues,omitempty"`
	AddImages   *AddImages   `json:"addImages,omitempty"`
}

// Upgrade is yurtadm upgrade --pool.
type Upgrade struct {
	// Image must have been uploaded. ImageName is how the user has named it.
	Image     *SignedImage `json:"image,omitempty"`
	ImageName string       `json:"imageName,omitempty"`
	// ContainerImages maps the names of containers to images.
	ContainerImages map[string]string `json:"containerImages,omitempty"`
	Unpin           bool              `json:"unpin,omitempty"`
	AllowDowngrade  bool              `json:"allowDowngrade,omitempty"`
	DryRun          bool              `json:"dryRun,omitempty"`
	// StageOnly is rejected by an earlier server, as every unknown field is. So it cannot become a real upgrade.
	StageOnly bool `json:"stageOnly,omitempty"`
	// ConfirmedPolicies are the NetworkPolicies that the user has agreed to begin enforcing. They are copied from
	// Result.UnconfirmedPolicies, so the field is never sent to an earlier server, which does not know it.
	ConfirmedPolicies []string `json:"confirmedPolicies,omitempty"`

	Waves          []intstr.IntOrString    `json:"waves,omitempty"`
	Soak           *metav1.Duration        `json:"soak,omitempty"`
	MaxUnavailable *intstr.IntOrString     `json:"maxUnavailable,omitempty"`
	PoolWaves      rolloutpolicy.PoolWaves `json:"poolWaves,omitzero"`
}

// RolloutAction is a subcommand of yurtadm rollout that changes rollouts.
type RolloutAction string

// The actions.
const (
	Pause   RolloutAction = "pause"
	Resume  RolloutAction = "resume"
	Approve RolloutAction = "approve"
	Undo    RolloutAction = "undo"
)

// Rollout is one of the RolloutActions.
type Rollout struct {
	Action     RolloutAction `json:"action"`
	ToRevision uint32        `json:"toRevision,omitempty"`
}

// RequestNode is yurtadm rollout request.
type RequestNode struct {
	Node string `json:"node"`
}

// SetValues is yurtadm pool set.
type SetValues struct {
	// Changes are the command's arguments. They may contain secrets.
	Changes []string `json:"changes"`
}

// AddImages is yurtadm image add, for images that have been uploaded.
type AddImages struct {
	Containers []image.ContainerImage `json:"containers"`
}

// Event is one line of the response to a Command. An empty one only keeps the connection open.
type Event struct {
	// Output is text for the user.
	Output string `json:"output,omitempty"`
	// Result is set in the last event.
	Result *Result `json:"result,omitempty"`
}

// Result is how a command has ended.
type Result struct {
	Error string `json:"error,omitempty"`
	// UnconfirmedPolicies is set if the error is an UnconfirmedError.
	UnconfirmedPolicies []string `json:"unconfirmedPolicies,omitempty"`
}

// Authorize returns the error with which the control plane would refuse a command, so that no upload is wasted.
func (c *Client) Authorize(ctx context.Context, command Command) error {
	_, err := call[empty](ctx, c, http.MethodPost, AuthorizePath, command)
	return err
}

// Run runs a command on a control plane, and passes each line of its output to printLine. Cancelling ctx interrupts it.
func (c *Client) Run(ctx context.Context, command Command, printLine func(string)) error {
	response, err := sendJSON(ctx, c, http.MethodPost, CommandsPath, command)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		var event Event
		switch err := events.Decode(&event); {
		case err != nil:
			return fmt.Errorf("the connection to the control plane that ran the command was lost: %w\n"+
				"a rollout that has started continues in the cluster; see yurtadm history and yurtadm rollout status", err)
		case event.Output != "":
			printLine(event.Output)
		case event.Result != nil && len(event.Result.UnconfirmedPolicies) > 0:
			return &UnconfirmedError{event.Result.UnconfirmedPolicies}
		case event.Result != nil && event.Result.Error != "":
			return errors.New(event.Result.Error)
		case event.Result != nil:
			return nil
		}
	}
}

// Query names a command that shows state, and that needs more permissions in the Kubernetes API than a viewer has.
type Query string

// The queries. Each result is the command's JSON output.
const (
	StatusQuery Query = "status"
	PoolsQuery  Query = "pools"
	ImagesQuery Query = "images"
	TokensQuery Query = "tokens"
	UsersQuery  Query = "users"
)

// Ask returns the result of a query.
func Ask[T any](ctx context.Context, c *Client, query Query) (T, error) {
	return call[T](ctx, c, http.MethodGet, QueriesPath+string(query), empty{})
}
