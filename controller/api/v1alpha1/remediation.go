package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// LatheRemediation is a MachineHealthCheck's request to cure the Machine of the same name. Cluster API creates it from
// a LatheRemediationTemplate, and deletes it once the Machine is healthy or gone.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lr
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels.cluster\.x-k8s\.io/cluster-name`
// +kubebuilder:printcolumn:name="Attempt",type=integer,JSONPath=`.spec.attempt.number`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Since",type=date,JSONPath=`.status.since`
// +kubebuilder:printcolumn:name="Paused",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Paused")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type LatheRemediation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec LatheRemediationSpec `json:"spec,omitempty,omitzero"`
	// +optional
	Status LatheRemediationStatus `json:"status,omitempty,omitzero"`
}

// LatheRemediationList is a list of LatheRemediations.
// +kubebuilder:object:root=true
type LatheRemediationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheRemediation `json:"items"`
}

// LatheRemediationSpec says what to try, and records how far that has come.
type LatheRemediationSpec struct {
	RemediationSettings `json:",inline"`

	// attempt is the latest reboot. The controller writes it before it asks for one. It is in the spec, not the status,
	// so that it survives clusterctl move.
	// +optional
	Attempt *RemediationAttempt `json:"attempt,omitempty"`
}

// RemediationSettings is the part of a LatheRemediation's spec that its template gives it.
type RemediationSettings struct {
	// strategy is what to try before the Machine is replaced. Default: one reboot.
	// +optional
	Strategy RemediationStrategy `json:"strategy,omitempty,omitzero"`
}

// RemediationStrategy is what to try before an unhealthy Machine is replaced.
type RemediationStrategy struct {
	// type is Reboot, which is also the default.
	// +optional
	Type RemediationType `json:"type,omitempty"`

	// retryLimit is how many reboots are tried in all. Default: 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	RetryLimit int32 `json:"retryLimit,omitempty"`

	// timeoutSeconds is how long the Machine has to pass its health check after each reboot. Default: 600.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// RemediationType is a way to cure a Machine.
// +kubebuilder:validation:Enum=Reboot
type RemediationType string

// RemediationReboot reboots a machine that is on, and starts one that is off.
const RemediationReboot RemediationType = "Reboot"

// RemediationAttempt records one reboot.
type RemediationAttempt struct {
	// number is how many of strategy.retryLimit are used, with this one.
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	Number int32 `json:"number"`

	// requestID is sent with every call for this attempt, so that the machine is rebooted once.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	RequestID string `json:"requestID"`

	// action is what is asked of the machine. External is someone else's start or reboot, which is only waited for and
	// uses no attempt.
	// +required
	Action RemediationAction `json:"action"`

	// repeat is true if this takes the place of an attempt that expired, as in a long outage.
	// +optional
	Repeat bool `json:"repeat,omitempty"`

	// outcome is how the action ended. It is absent until then.
	// +optional
	Outcome RemediationOutcome `json:"outcome,omitempty"`

	// finished is when the action ended. strategy.timeoutSeconds counts from then.
	// +optional
	Finished metav1.Time `json:"finished,omitempty,omitzero"`

	// refusal says why the outcome is Refused.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	Refusal string `json:"refusal,omitempty"`
}

// RemediationAction is what an attempt asks of a machine.
// +kubebuilder:validation:Enum=Reboot;ForcedReboot;Start;External
type RemediationAction string

// The actions of an attempt.
const (
	RemediationActionReboot       RemediationAction = "Reboot"
	RemediationActionForcedReboot RemediationAction = "ForcedReboot"
	RemediationActionStart        RemediationAction = "Start"
	RemediationActionExternal     RemediationAction = "External"
)

// RemediationOutcome is how an attempt's action ended. It does not say whether that cured the machine.
// +kubebuilder:validation:Enum=Done;Unconfirmed;Expired;Refused
type RemediationOutcome string

// The outcomes of an attempt.
const (
	RemediationOutcomeDone RemediationOutcome = "Done"
	// RemediationOutcomeUnconfirmed means that the platform cannot show whether the guest has rebooted.
	RemediationOutcomeUnconfirmed RemediationOutcome = "Unconfirmed"
	// RemediationOutcomeExpired means that lathe-server gave the action up unfinished.
	RemediationOutcomeExpired RemediationOutcome = "Expired"
	RemediationOutcomeRefused RemediationOutcome = "Refused"
)

// LatheRemediationStatus has the conditions Ready and Paused. Ready's reason says what is being done, and its message
// why. It is never True, since Cluster API deletes the request of a healthy Machine.
type LatheRemediationStatus struct {
	Progress `json:",inline"`
}

// LatheRemediationTemplate makes a MachineHealthCheck reboot a machine before it is replaced. Name it in the check's
// spec.remediation.templateRef.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lrt
// +kubebuilder:metadata:labels={"cluster.x-k8s.io/v1beta2=v1alpha1","clusterctl.cluster.x-k8s.io/move="}
// +kubebuilder:printcolumn:name="Retry limit",type=integer,JSONPath=`.spec.template.spec.strategy.retryLimit`
// +kubebuilder:printcolumn:name="Timeout seconds",type=integer,JSONPath=`.spec.template.spec.strategy.timeoutSeconds`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type LatheRemediationTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheRemediationTemplateSpec `json:"spec"`
}

// LatheRemediationTemplateList is a list of LatheRemediationTemplates.
// +kubebuilder:object:root=true
type LatheRemediationTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheRemediationTemplate `json:"items"`
}

// LatheRemediationTemplateSpec holds the template.
type LatheRemediationTemplateSpec struct {
	// +required
	Template RemediationTemplate `json:"template"`
}

// RemediationTemplate has the metadata and spec of the LatheRemediations that are created from a template.
type RemediationTemplate struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`
	// spec can change. The requests that exist keep what they were made with.
	// +required
	Spec RemediationSettings `json:"spec"`
}
