package plan

import (
	"cmp"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	auditvalidation "k8s.io/apiserver/pkg/apis/audit/validation"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

const (
	auditField           = controlPlanePath + ".audit"
	auditPolicyDirectory = "/etc/lathe/audit"
	auditPolicyFile      = auditPolicyDirectory + "/policy.json"
	auditLogDirectory    = "/var/log/kubernetes/audit"

	// defaultAuditPolicy logs each request once, and without its body, so that no Secret is in the log.
	defaultAuditPolicy = `{"omitStages": ["RequestReceived"], "rules": [{"level": "Metadata"}]}`
)

func (r renderer) addAudit(config *bootstrapv1.KubeadmConfigSpec) {
	wanted := r.spec.ControlPlane.Audit
	if wanted == nil {
		return
	}
	policy := r.auditPolicy(cmp.Or(wanted.Policy, &runtime.RawExtension{Raw: []byte(defaultAuditPolicy)}))
	r.addFiles(controlPlanePath, config, r.file(auditField, auditPolicyFile, policy))

	flags := []bootstrapv1.Arg{
		{Name: "audit-policy-file", Value: new(auditPolicyFile)},
		{Name: "audit-log-path", Value: new(auditLogDirectory + "/audit.log")},
		{Name: "audit-log-maxage", Value: new(fmt.Sprint(cmp.Or(wanted.MaxAgeDays, 30)))},
		{Name: "audit-log-maxbackup", Value: new(fmt.Sprint(cmp.Or(wanted.MaxBackups, 10)))},
		{Name: "audit-log-maxsize", Value: new(fmt.Sprint(cmp.Or(wanted.MaxSizeMiB, 100)))},
	}
	server := &config.ClusterConfiguration.APIServer
	for _, flag := range flags {
		r.refuseAPIServerFlags(auditField, server, flag.Name)
	}
	server.ExtraArgs = append(server.ExtraArgs, flags...)
	r.mountInAPIServer(auditField, server, "lathe-audit-policy", auditPolicyDirectory, true)
	r.mountInAPIServer(auditField, server, "lathe-audit-log", auditLogDirectory, false)
}

// auditPolicy returns the policy's file. It makes the API server's own checks, since a policy that fails them keeps the
// API server from starting.
func (r renderer) auditPolicy(given *runtime.RawExtension) string {
	const field = auditField + ".policy"
	kind := auditv1.SchemeGroupVersion.WithKind("Policy")
	var typed auditv1.Policy
	fields := r.readConfig(field, given, kind, &typed)

	var internal audit.Policy
	if err := auditv1.Convert_v1_Policy_To_audit_Policy(&typed, &internal, nil); err != nil {
		r.addFinding(field, "%v", err)
	}
	for _, problem := range auditvalidation.ValidatePolicy(&internal) {
		r.addFinding(field+"."+problem.Field, "%s", problem.ErrorBody())
	}
	if len(typed.Rules) == 0 {
		r.addFinding(field+".rules", "needs at least one rule")
	}

	fields["apiVersion"] = kind.GroupVersion().String()
	fields["kind"] = kind.Kind
	text, _ := json.Marshal(fields) // It was read from JSON.
	return string(text)
}
