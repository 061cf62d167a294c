package commands

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/apimachinery/pkg/api/meta"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/safetext"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) describeCommand() *cobra.Command {
	var (
		m           managementCluster
		onlyRequest bool
	)
	command := &cobra.Command{
		Use:               "describe NAMESPACE/NAME",
		Short:             "Show a LatheMachine beside its worker's view of it",
		Example:           "  lathe machine describe team-a/prod-workers-x7k2p",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runWithWorker(func(ctx context.Context, args []string) error {
			var object infrav1.LatheMachine
			if err := m.connect(); err != nil {
				return err
			}
			if err := m.read(ctx, args[0], &object); err != nil {
				return err
			}
			request, err := m.getRequest(ctx, &object)
			if !onlyRequest {
				return a.showMachineAndReport(ctx, &m, &object, request, err)
			}
			if err != nil {
				return err
			}
			a.output = "json"
			return a.printMessage(request)
		}),
	}
	m.addFlags(command)
	command.Flags().BoolVar(&onlyRequest, "request", false,
		"print only the Get request, with the site's credentials if they are in a Secret")
	return command
}

var errUnbound = errors.New("nothing has been asked of a worker yet")

// getRequest returns the Get request that the controller would send for a LatheMachine. If the site's Secret cannot be
// read, it returns the request without credentials, and the error.
func (m *managementCluster) getRequest(ctx context.Context, object *infrav1.LatheMachine) (*lathev1.GetMachineRequest, error) {
	binding := object.Spec.Binding
	if binding == nil {
		return nil, errUnbound
	}
	t, err := m.target(ctx, object.Namespace, binding, object.Spec.Blocks.Backend())
	return &lathev1.GetMachineRequest{Ref: t.Ref(binding), InlineSite: t.Inline, Handle: binding.Handle}, err
}

// showMachineAndReport prints a LatheMachine and the worker's report on it. err is the error of getRequest. The table shows the
// LatheMachine even if the worker cannot be asked, and the error is returned afterwards.
func (a *app) showMachineAndReport(
	ctx context.Context,
	m *managementCluster,
	object *infrav1.LatheMachine,
	request *lathev1.GetMachineRequest,
	err error,
) error {
	var response *lathev1.GetMachineResponse
	if err == nil {
		response, err = callWithRetry(ctx, a.client.Machines.Get, request)
	}
	if a.output != "table" {
		if err != nil {
			return err
		}
		return a.printMessage(response)
	}
	rows := objectRows(object)
	if response != nil {
		rows = append(rows, workerRows(response.GetMachine())...)
	}
	if errors.Is(err, errUnbound) {
		rows = append(rows, []string{"Worker:", err.Error()})
		err = nil
	}
	if request != nil {
		rows = append(rows, []string{"Ask again:", a.grpcurl(m, object, request)})
	}
	printErr := a.printTable(rows)
	return errors.Join(printErr, err)
}

func objectRows(object *infrav1.LatheMachine) [][]string {
	rows := [][]string{{"LatheMachine:", object.Namespace + "/" + object.Name}}
	if ready := meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition); ready != nil {
		rows = append(rows, []string{"  Step:", ready.Reason + ", for " + formatAge(time.Since(object.Status.Since.Time))})
	}
	for _, condition := range object.Status.Conditions {
		rows = append(
			rows,
			[]string{"  " + condition.Type + ":", formatState(string(condition.Status), condition.Reason, condition.Message)},
		)
	}
	if deleted := object.DeletionTimestamp; deleted != nil {
		rows = append(rows, []string{"  Deleted:", formatAge(time.Since(deleted.Time)) + " ago"})
	}
	if binding := object.Spec.Binding; binding != nil {
		rows = append(rows, []string{"  Site:", siteLabel(object.Namespace, binding.Site)}, []string{"  Owner:", binding.Owner})
	}
	return append(rows, []string{"  Provider ID:", object.Spec.ProviderID})
}

func workerRows(m *lathev1.Machine) [][]string {
	var addresses []string
	for _, address := range m.GetAddresses() {
		addresses = append(addresses, address.GetAddress())
	}
	bootstrap := m.GetBootstrap()
	bootstrapState := strings.TrimPrefix(bootstrap.GetState().String(), "BOOTSTRAP_STATE_")
	where := m.GetLocation()
	rows := [][]string{
		{"Worker:", strings.TrimSpace(where.GetBackend()+" "+m.GetRef().GetScope()) + " " + m.GetRef().GetName()},
		{"  State:", formatState(stateOf(m), m.GetReason(), m.GetMessage())},
		{"  Bootstrap:", formatState(bootstrapState, bootstrap.GetReason(), bootstrap.GetMessage())},
		{"  Addresses:", strings.Join(addresses, " ")},
		{"  Id:", strings.Join(append([]string{where.GetId()}, m.GetDuplicates()...), ", duplicate ")},
		{"  Host:", where.GetHost()},
		{"  Task:", where.GetTask()},
	}
	if copies := m.GetCopies(); len(copies) > 0 {
		rows = append(rows, []string{"  Copies:", strings.Join(copies, ", ")})
	}
	return rows
}

func formatState(state, reason, message string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s (%s): %s", state, reason, message), ": ")
}

// grpcurl returns a shell command that sends the request. If the site's credentials are in a Secret, the command pipes
// the request in, so that they are never printed.
func (a *app) grpcurl(m *managementCluster, object *infrav1.LatheMachine, request *lathev1.GetMachineRequest) string {
	server, _, _ := strings.Cut(a.server, ",")
	start := grpcurlWith(a.tlsDir) + " -d "
	end := " " + shellQuote(server) + " lathe.v1.MachineService/Get"
	if object.Spec.Binding.Site.SecretName == "" {
		text, _ := protojson.Marshal(request) // It was read from JSON.
		return start + shellQuote(safetext.Escape(string(text))) + end
	}
	source := "lathe machine describe " + object.Namespace + "/" + object.Name + " --request"
	if m.kubeconfig != "" {
		source += " --kubeconfig " + shellQuote(m.kubeconfig)
	}
	if m.context != "" {
		source += " --context " + shellQuote(m.context)
	}
	return source + " | " + start + "@" + end
}

func grpcurlWith(tlsDir string) string {
	if tlsDir == "" {
		return "grpcurl -plaintext"
	}
	return fmt.Sprintf("grpcurl -cacert %[1]s/ca.crt -cert %[1]s/tls.crt -key %[1]s/tls.key", shellQuote(tlsDir))
}

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
