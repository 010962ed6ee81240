<launch>
  <arg name="image" default="" description="Image or CompressedImage topic"/>
  <arg name="camera_info" default="" description="CameraInfo topic; by default the one beside the images"/>
  <arg name="depth" default="" description="Depth topic; without one, depth comes from stereo"/>
  <arg name="pose" default="" description="Odometry or PoseStamped topic; by default poses come from TF"/>
  <arg name="tf_namespace" default="" description="Full namespace of tf and tf_static, such as /robot0"/>
  <arg name="masks" default="" description="Another node's instance masks, in place of the segmenter"/>
  <arg name="objects" default="" description="false maps geometry alone"/>
  <arg name="profile" default="" description="quality or realtime; by default quality on a GPU"/>
  <arg name="map_path" default="" description="Map file to resume from and to save to"/>
  <arg name="config" default="" description="Settings files, separated by commas"/>
  <arg name="set" default="" description="Further settings, as 'KEY=VALUE KEY=VALUE'"/>
  <arg name="topics_from" default="" description="A bag in which to find the topics that are not named"/>
  <arg name="namespace" default="objectsplat"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="segmenter" default="true" description="false when it runs on another machine"/>
  <arg name="moveit" default="false" description="Keep MoveIt's planning scene in step"/>
  <arg name="rviz" default="false"/>

  <!-- Time for the mapper to save after Ctrl-C. -->
  <let name="sigterm_timeout" value="60"/>

  <node pkg="objectsplat_ros" exec="mapper" name="mapper" namespace="$(var namespace)" output="screen"
        args="--config=$(var config) --settings=$(var set) --topics-from=$(var topics_from)
              --set=input.image_topic=$(var image) --set=input.info_topic=$(var camera_info)
              --set=input.depth_topic=$(var depth) --set=input.pose_topic=$(var pose)
              --set=input.masks_topic=$(var masks) --set=objects.enabled=$(var objects)
              --set=profile=$(var profile) --set=node.map_path=$(var map_path)
              --set=input.tf_namespace=$(var tf_namespace)">
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>

  <node if="$(var segmenter)" pkg="objectsplat_ros" exec="segmenter" name="segmenter"
        namespace="$(var namespace)" output="screen"
        args="--config=$(var config) --settings=$(var set) --set=input.masks_topic=$(var masks)
              --set=objects.enabled=$(var objects) --set=profile=$(var profile)">
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>

  <node if="$(var moveit)" pkg="objectsplat_ros" exec="moveit_bridge" name="moveit_bridge"
        namespace="$(var namespace)" output="screen" args="--config=$(var config) --settings=$(var set)">
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>

  <node if="$(var rviz)" pkg="rviz2" exec="rviz2" namespace="$(var namespace)"
        args="-d $(find-pkg-share objectsplat_ros)/config/objectsplat.rviz">
    <remap from="/tf" to="$(var tf_namespace)/tf"/>
    <remap from="/tf_static" to="$(var tf_namespace)/tf_static"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>
</launch>
