<?xml version="1.0" encoding="UTF-8"?>
<!-- The libraries of the Java examples. `mvn -q` copies them to lib/. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>corona</groupId>
  <artifactId>examples</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <libraryDirectory>${project.basedir}/lib</libraryDirectory>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.thrift</groupId>
      <artifactId>libthrift</artifactId>
      <version>0.25.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-api</artifactId>
      <version>2.0.20</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>2.0.20</version>
    </dependency>
  </dependencies>

  <build>
    <defaultGoal>dependency:copy-dependencies</defaultGoal>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <outputDirectory>${libraryDirectory}</outputDirectory>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
