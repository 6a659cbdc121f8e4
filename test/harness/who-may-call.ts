// Who may call each RPC. It is written out apart from the protos on purpose: a new RPC fails the tests until someone
// has added it here, and a changed permission fails them until it has been changed twice.
import type { Method } from "../../lib/rpc/method.ts";
import { SERVICES } from "../../proto/generated/index.ts";

const ADMINS = ["admin"];
const OPERATORS = ["operator", ...ADMINS];
const USERS = ["viewer", ...OPERATORS];
const NODES = ["node"];
const MEMBERS = [...USERS, ...NODES];
/** The call itself checks the caller's key, if it needs to. */
const ANYONE = [...MEMBERS, "stranger"];

export const WHO_MAY_CALL: Record<string, Record<string, string[]>> = {
  "cairn.v1.Admission": { GetChallenge: ANYONE },
  "cairn.v1.NodeReports": { GetReport: NODES },
  "cairn.v1.Rotations": { GetRotation: USERS, StartRotation: ADMINS, SkipAwayNodes: ADMINS, ConfirmWiped: ADMINS },
  "cairn.v1.Backups": {
    CreateBackup: ADMINS,
    ListBackups: ADMINS,
    DownloadBackup: ADMINS,
    DeleteBackup: ADMINS,
    SetBucketCredentials: ADMINS,
  },
  "cairn.v1.Clock": { GetTime: ANYONE },
  "cairn.v1.ClusterUpdate": {
    GetRollout: USERS,
    UploadBundle: ADMINS,
    StartRollout: ADMINS,
    PauseRollout: ADMINS,
    ResumeRollout: ADMINS,
    AbortRollout: ADMINS,
  },
  "cairn.v1.Curator": {
    RegisterNode: ANYONE,
    CommitNode: ANYONE,
    JoinNode: ANYONE,
    RenewNode: ANYONE,
    GetStatement: ANYONE,
    WatchLeader: MEMBERS,
    Watch: NODES,
    UpdateNodeStatus: NODES,
    ReportEvent: NODES,
    Heartbeat: NODES,
  },
  "cairn.v1.KernelArguments": { PutSignedArguments: ADMINS, GetSignedArguments: NODES },
  "cairn.v1.Kubernetes": {
    IssueUserCertificate: USERS,
    GetAuthorities: USERS,
    ListDeprecatedApis: USERS,
    IssueWorkerCertificates: NODES,
    JoinPodNetwork: NODES,
  },
  "cairn.v1.KubernetesWorker": { LoadImage: ADMINS },
  "cairn.v1.Maintenance": { Pair: ANYONE, Install: ADMINS },
  "cairn.v1.NodeDisks": { WipeDisk: ADMINS, RebuildMirror: ADMINS },
  "cairn.v1.NodeInspection": {
    GetLinks: USERS,
    GetRoutes: USERS,
    GetMounts: USERS,
    GetProcesses: OPERATORS,
    GetSockets: OPERATORS,
    Capture: ADMINS,
  },
  "cairn.v1.Management": {
    ClaimCluster: ANYONE,
    GetClusterInfo: USERS,
    GetClusterHealth: USERS,
    GetNodes: USERS,
    WatchNodes: USERS,
    GetEvents: USERS,
    UpdateNodeLabels: OPERATORS,
    GetRegisterTicket: ADMINS,
    ApproveNode: ADMINS,
    UpdateNodeRoles: ADMINS,
    DecommissionNode: ADMINS,
    DeleteNode: ADMINS,
    ConfigureCluster: ADMINS,
  },
  "cairn.v1.NodeNetwork": { GetNetwork: USERS, TryNetwork: ADMINS, ConfirmNetwork: ADMINS, RevertNetwork: ADMINS },
  "cairn.v1.NodeService": {
    GetHardware: USERS,
    GetDisks: USERS,
    GetSupportFiles: OPERATORS,
    GetStatus: USERS,
    GetRunnables: USERS,
    GetLogs: OPERATORS,
    Reboot: OPERATORS,
    PowerOff: OPERATORS,
    ShutDown: OPERATORS,
    Reset: ADMINS,
    Unlock: ADMINS,
  },
  "cairn.v1.NodeSettings": { AdvanceTrial: NODES },
  "cairn.v1.NodeUpdate": { InstallUpdate: ADMINS, Rollback: ADMINS },
  "cairn.v1.NodeVolumes": {
    ListCopies: NODES,
    CreateCopy: NODES,
    GrowCopy: NODES,
    DeleteCopy: NODES,
    HoldCopy: NODES,
    ReleaseCopy: NODES,
    FetchCopy: NODES,
    ReadCopy: NODES,
    BackUpCopy: NODES,
  },
  "cairn.v1.Recovery": {
    IdentifyBlankNode: ADMINS,
    RestoreCluster: ADMINS,
    RebuildCluster: ADMINS,
    RedirectNode: ADMINS,
    AnnounceEpoch: NODES,
  },
  "cairn.v1.BundleCache": { CacheBundle: NODES, StageCachedBundle: NODES, ReadCachedBundle: NODES },
  "cairn.v1.RolloutBundles": { HoldBundle: NODES, ReadBundle: NODES, StageHeldBundle: NODES },
  "cairn.v1.RolloutTarget": { StageUpdate: NODES, ActivateUpdate: NODES },
  "cairn.v1.Settings": {
    DescribeSettings: USERS,
    ExportCluster: USERS,
    ChangeSettings: ADMINS,
    ApplyCluster: ADMINS,
    GetSettingsProgress: USERS,
  },
  "cairn.v1.Upkeep": { GetDatabaseSize: USERS, DefragmentDatabase: ADMINS, GetDataUsage: ADMINS, RemoveData: ADMINS },
  "cairn.v1.Users": {
    RenewCertificate: USERS,
    ReplaceCertificate: ANYONE,
    AddUser: ADMINS,
    ListUsers: ADMINS,
    RevokeUser: ADMINS,
  },
  "cairn.v1.VolumeData": { ExportVolume: ADMINS, ImportVolume: ADMINS },
  "cairn.v1.Volumes": {
    ListVolumes: USERS,
    ListPools: USERS,
    MoveVolume: ADMINS,
    BeginImport: ADMINS,
    FinishImport: ADMINS,
    DeleteVolume: ADMINS,
    ReportPools: NODES,
  },
  "grpc.health.v1.Health": { Check: MEMBERS, List: MEMBERS, Watch: MEMBERS },
  "grpc.reflection.v1.ServerReflection": { ServerReflectionInfo: MEMBERS },
  "grpc.reflection.v1alpha.ServerReflection": { ServerReflectionInfo: MEMBERS },
};

export const allMethods = (): Method[] => Object.values(SERVICES).flatMap((rpc) => Object.values(rpc));

/** The paths of the RPCs that a kind of caller may call, in order. */
export function statedFor(kind: string): string[] {
  const paths = Object.entries(WHO_MAY_CALL).flatMap(([service, methods]) =>
    Object.keys(methods).flatMap((name) => (methods[name].includes(kind) ? [`/${service}/${name}`] : [])),
  );
  return paths.sort();
}
