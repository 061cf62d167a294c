package commands

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// The API's limits, which are checked here so that the error names the flag.
const (
	minGracePeriod = time.Second
	maxGracePeriod = 15 * time.Minute
)

var requestIDPattern = regexp.MustCompile(`^[-._a-zA-Z0-9]{1,63}$`)

// powerCommand is one run of stop, start or reboot.
type powerCommand struct {
	*app
	command *cobra.Command
	action  lathev1.PowerAction

	in          inputFlags
	wait        waitFlags
	force       bool
	gracePeriod time.Duration
	// requestID is sent with every call of this run, so that no retry can act twice.
	requestID string
}

func (a *app) stopCommand() *cobra.Command {
	command := a.newPowerCommand("stop", lathev1.PowerAction_POWER_ACTION_STOP,
		"Shut machines down, by force if they do not obey in time", "the machine is off")
	command.Example = "  lathe machine stop web-1 web-2 --wait\n  lathe machine stop web-1 --grace-period 10m --wait"
	return command
}

func (a *app) startCommand() *cobra.Command {
	command := a.newPowerCommand("start", lathev1.PowerAction_POWER_ACTION_START, "Start machines that are stopped", "the machine runs")
	command.Example = "  lathe machine start web-1 web-2 --wait"
	return command
}

func (a *app) rebootCommand() *cobra.Command {
	command := a.newPowerCommand("reboot", lathev1.PowerAction_POWER_ACTION_REBOOT,
		"Reboot machines, by force if they do not obey in time", "the machine runs again")
	command.Example = "  lathe machine reboot web-1 --wait\n  lathe machine reboot web-1 --force --wait    # a guest that hangs"
	return command
}

func (a *app) newPowerCommand(verb string, action lathev1.PowerAction, short, until string) *cobra.Command {
	p := &powerCommand{app: a, action: action}
	p.command = a.namedCommand(verb, short, &p.in)
	p.wait.addFlags(p.command, false, until)
	flags := p.command.Flags()
	flags.StringVar(&p.requestID, "request-id", "",
		"an `id` that acts only once on each machine, however often the command is repeated (default: a new one)")
	if action != lathev1.PowerAction_POWER_ACTION_START {
		flags.BoolVar(&p.force, "force", false, "do not ask the guest, which can lose what it has not saved")
		flags.DurationVar(&p.gracePeriod, "grace-period", 0, "how long the guest may take before it is forced, from 1s to 15m (default 2m)")
	}
	p.command.RunE = a.runWithWorker(p.run)
	return p.command
}

func (p *powerCommand) checkFlags() error {
	given := p.command.Flags().Changed
	switch {
	case given("request-id") && !requestIDPattern.MatchString(p.requestID):
		return invalid("--request-id must have 1 to 63 letters, digits, dots, hyphens and underscores")
	case given("grace-period") && p.force:
		return invalid("--grace-period cannot be used with --force, which does not wait for the guest")
	case given("grace-period") && (p.gracePeriod < minGracePeriod || p.gracePeriod > maxGracePeriod):
		return invalid("--grace-period must be from 1s to 15m; --force does not wait at all")
	}
	return nil
}

func (p *powerCommand) run(ctx context.Context, names []string) error {
	if err := p.checkFlags(); err != nil {
		return err
	}
	if p.requestID == "" {
		p.requestID = uuid.NewString()
	}
	requests, err := p.existingRequests(ctx, &p.in, names)
	if err != nil {
		return err
	}
	p.nameField("request_id", "--request-id")
	if p.action == lathev1.PowerAction_POWER_ACTION_STOP {
		p.warnOfHealthChecks(ctx, requests)
	}

	progress := p.newProgress(requests, p.wait.wait)
	var unfinished sync.Map
	_, responses, failure := inParallel(requests, func(r request) (*lathev1.PowerMachineResponse, error) {
		response, err := p.power(ctx, r, progress)
		if isUnfinished(response, err) {
			unfinished.Store(r.GetRef().GetName(), true)
		}
		return response, p.withOwnerAdvice(ctx, r, err)
	})
	progress.stop()

	var printErr error
	if len(responses) > 0 {
		printErr = show(p.app, powerRows(responses), responses...)
	}
	var resumable []string
	for _, r := range requests {
		if _, found := unfinished.Load(r.GetRef().GetName()); found {
			resumable = append(resumable, r.GetRef().GetName())
		}
	}
	if len(resumable) > 0 {
		p.notef("to resume the request and wait for its end, without acting twice, run:")
		p.noteCommand(p.resumeCommand(resumable, requests[0].GetRef().GetSite()))
	}
	return errors.Join(printErr, failure)
}

// power sends the request for one machine, and with --wait follows it to its end.
func (p *powerCommand) power(ctx context.Context, r request, progress *progress) (*lathev1.PowerMachineResponse, error) {
	call := r.power(p.action, p.requestID)
	call.Force = p.force
	if p.gracePeriod != 0 {
		call.GracePeriod = durationpb.New(p.gracePeriod)
	}
	response, err := callWithRetry(ctx, p.client.Machines.Power, call)
	if err != nil {
		return nil, err
	}
	if p.wait.wait {
		return p.newWaiter(r, progress, p.wait).untilPowered(ctx, call, response)
	}
	return response, abandonedError(response)
}

// isUnfinished reports whether a request is under way, or may be. An error that says nothing certain can hide one.
func isUnfinished(response *lathev1.PowerMachineResponse, err error) bool {
	if err == nil {
		return response.GetPower().GetState() == lathev1.PowerState_POWER_STATE_IN_PROGRESS
	}
	switch exitCode(err) {
	case exitUnavailable, exitTimedOut, exitOther:
		return true
	}
	return false
}

// resumeCommand returns this run's command line for some of its machines, with the request id and --wait.
func (p *powerCommand) resumeCommand(names []string, site string) []string {
	words := append(strings.Fields(p.command.CommandPath()), names...)
	if site != "" {
		words = append(words, "--site="+site)
	}
	p.command.Flags().Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "site", "request-id", "wait", "timeout":
		default:
			words = append(words, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return append(words, "--request-id="+p.requestID, "--wait")
}

// withOwnerAdvice adds to a NOT_OWNED error the flags that the machine needs, if the caller may read them.
func (a *app) withOwnerAdvice(ctx context.Context, r request, refusal error) error {
	if clients.Reason(refusal) != lathev1.ErrorReason_ERROR_REASON_NOT_OWNED {
		return refusal
	}
	m, err := a.lookUp(ctx, r)
	if err != nil {
		return refusal
	}
	flags := shellLine([]string{"--owner=" + m.GetRef().GetOwner(), "--tenant=" + m.GetRef().GetTenant()})
	return exitError{code: exitConflict, error: fmt.Errorf("%s\nto act on it all the same, add %s", a.formatError(refusal), sanitize(flags))}
}

func (r request) power(action lathev1.PowerAction, id string) *lathev1.PowerMachineRequest {
	return &lathev1.PowerMachineRequest{
		Ref:        r.GetRef(),
		InlineSite: r.GetInlineSite(),
		Handle:     r.GetHandle(),
		Action:     action,
		RequestId:  id,
	}
}

func powerRows(responses []*lathev1.PowerMachineResponse) [][]string {
	rows := [][]string{{"NAME", "STATE", "REQUEST", "ADDRESS", "MESSAGE"}}
	for _, response := range responses {
		m := response.GetMachine()
		state := strings.TrimPrefix(response.GetPower().GetState().String(), "POWER_STATE_")
		rows = append(rows, []string{m.GetRef().GetName(), stateOf(m), state, addressOf(m), describePower(response.GetPower())})
	}
	return rows
}

// describePower says for a person what has become of a request.
func describePower(power *lathev1.PowerStatus) string {
	action := strings.ToLower(strings.TrimPrefix(power.GetAction().String(), "POWER_ACTION_"))
	switch power.GetState() {
	case lathev1.PowerState_POWER_STATE_IN_PROGRESS:
		if forceAt := power.GetForceAt(); forceAt != nil && time.Until(forceAt.AsTime()) > 0 {
			return fmt.Sprintf("the %s is under way, and is forced at %s", action, forceAt.AsTime().Local().Format(time.TimeOnly))
		}
		return fmt.Sprintf("the %s is under way", action)
	case lathev1.PowerState_POWER_STATE_DONE:
		return fmt.Sprintf("the %s is done", action)
	case lathev1.PowerState_POWER_STATE_FORCED:
		return fmt.Sprintf("the %s was forced", action)
	case lathev1.PowerState_POWER_STATE_UNCONFIRMED:
		return "the reboot is unconfirmed, as the platform cannot show it; if the guest has not rebooted, use --force"
	case lathev1.PowerState_POWER_STATE_SUPERSEDED:
		return fmt.Sprintf("a later request has superseded the %s", action)
	case lathev1.PowerState_POWER_STATE_EXPIRED:
		return fmt.Sprintf("the %s took too long, and was given up", action)
	default:
		return ""
	}
}
