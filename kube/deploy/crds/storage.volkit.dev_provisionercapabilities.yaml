---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: provisionercapabilities.storage.volkit.dev
spec:
  group: storage.volkit.dev
  names:
    kind: ProvisionerCapability
    listKind: ProvisionerCapabilityList
    plural: provisionercapabilities
    shortNames:
    - pcap
    singular: provisionercapability
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pluginInfo.name
      name: Provisioner
      type: string
    - jsonPath: .spec.pluginInfo.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reachable")].status
      name: Reachable
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.lastReached
      name: Last-Reached
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ProvisionerCapability is what one driver offers.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: ProvisionerCapabilitySpec is what a driver offers, before
              any class narrows it.
            properties:
              answers:
                additionalProperties:
                  description: Answer is yes, no or unknown, with the reason.
                  properties:
                    answer:
                      description: Answer must be quoted in YAML, where a bare yes
                        or no is a boolean.
                      enum:
                      - "yes"
                      - "no"
                      - unknown
                      type: string
                    reason:
                      description: Reason names what decided it, and what would change
                        it.
                      maxLength: 4096
                      type: string
                    unreachable:
                      description: Unreachable marks an unknown that is due to a driver
                        which could not be asked.
                      type: boolean
                  required:
                  - answer
                  type: object
                description: Answers is by feature, such as "expand-online" or "ReadWriteMany".
                  It wins over Features.
                maxProperties: 64
                type: object
              features:
                description: Features is the short form of the answers. A boolean
                  that is absent is unknown.
                properties:
                  snapshot:
                    description: SnapshotFeatures is the short form of the answers
                      about snapshots.
                    properties:
                      create:
                        type: boolean
                      list:
                        type: boolean
                    type: object
                  topology:
                    type: boolean
                  volume:
                    description: VolumeFeatures is the short form of the answers about
                      volumes.
                    properties:
                      attach:
                        type: boolean
                      clone:
                        type: boolean
                      create:
                        type: boolean
                      expandMode:
                        description: 'ExpandMode is UNKNOWN also where volumes cannot
                          grow: the answer "expand" tells which.'
                        enum:
                        - UNKNOWN
                        - OFFLINE
                        - ONLINE
                        type: string
                      list:
                        type: boolean
                      stats:
                        type: boolean
                    type: object
                type: object
              pluginInfo:
                description: PluginInfo identifies a driver.
                properties:
                  name:
                    description: Name is the provisioner, as a StorageClass spells
                      it. It defaults to the object's name.
                    maxLength: 317
                    type: string
                  version:
                    maxLength: 256
                    type: string
                type: object
            type: object
          status:
            description: ProvisionerCapabilityStatus says how fresh the spec is.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastReached:
                description: LastReached is when the driver last answered a sidecar,
                  to within a heartbeat.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
